"""Writes a session in any format. CSV and Markdown are made here, and the others in as_*.py."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from ...protocol.requests import images_in
from ...system.writing import Inputs, csv_bytes, write_output
from ..attachments import fence_for
from ..baseline import compare
from ..session import Session
from ..verdict import explain
from ..wording import part_lines, run_figures, setup_facts
from .as_json import to_json
from .images import ExportedImage, ImageSheet

Format = Literal["json", "csv", "html", "md", "png", "svg"]
FORMATS: dict[Format, str] = {
    "json": "JSON, which opens again",
    "html": "Web page, which steps through the rounds",
    "md": "Markdown",
    "csv": "CSV, a row for each token",
    "png": "PNG of the last reply's charts",
    "svg": "SVG of the last reply's charts",
}
HEADER = (
    *("run", "position", "id", "text", "origin", "round", "probability", "drafter", "guess"),
    *("guess_probability", "round_draft_ms", "round_verify_ms", "round_end_ms"),
    *("target", "draft", "settings", "build", "hardware", "part", "round_shared_with"),
    "prompt_images",
)


def format_of(path: Path) -> Format | None:
    return next((name for name in FORMATS if path.suffix.lower() == f".{name}"), None)


def export_session(session: Session, file_format: Format, path: Path, inputs: Inputs = ()) -> None:
    """Refuses to overwrite `inputs`, or the file that the session came from."""
    writers = {"json": to_json, "csv": to_csv, "md": to_markdown}
    # These two are slow to import, for Jinja and for Matplotlib.
    if file_format == "html":
        from .as_html import to_html

        writers = {"html": to_html}
    elif file_format in ("png", "svg"):
        from .as_picture import to_png, to_svg

        writers = {"png": to_png, "svg": to_svg}
    write_output(
        path, writers[file_format](session), [*inputs, *filter(None, [session.opened_from])]
    )


def to_csv(session: Session) -> bytes:
    return csv_bytes(_rows(session))


def _rows(session: Session) -> Iterator[Sequence[object]]:
    yield HEADER
    for number, run in enumerate(session.runs):
        source = setup_facts(run).values()
        images = len(images_in(run.request.messages))
        if run.prefill:  # no token wrote it, so the row has no figures
            blank = dict.fromkeys(HEADER, "")
            edit = {"run": number, "text": run.prefill, "origin": "user", "prompt_images": images}
            yield list((blank | edit | setup_facts(run)).values())
        parts = [part for part, tokens in run.tokens_by_part() for _ in tokens]
        for position, token in enumerate(run.tokens):
            guess, finished = run.guess_for(position), run.rounds[token.round]
            yield (
                *(number, position, token.id, token.text, token.origin, token.round),
                token.probability,
                *((guess.drafter, guess.label, guess.draft_probability) if guess else ("",) * 3),
                *(finished.draft_ms, finished.verify_ms, finished.end_ms, *source),
                parts[position],
                finished.shared_with or 0,
                images,
            )


def to_markdown(session: Session) -> bytes:
    parts, images = ["# Draftscope session"], ImageSheet()
    for number, run in enumerate(session.replies, 1):
        request = run.request
        parts.append(f"## Reply {number}")
        if request.messages and request.messages[0].role == "system":
            parts += ["System prompt:", _fenced(request.messages[0].content)]
        parts += ["Prompt:", *map(_image, images.shown_with(run)), _fenced(request.prompt)]
        if run.prefill and run.tokens:
            parts += ["The user wrote the start of the reply:", _fenced(run.prefill)]
        if run.reasoning:
            parts += ["Reasoning:", _fenced(run.reasoning)]
        if run.answer or not run.tool_calls_text:
            parts += ["Reply:", _fenced(run.answer)]
        if run.tool_calls_text:
            parts += ["Tool calls:", _fenced(run.tool_calls_text)]
        parts.append(f"{run_figures(run)}. {explain(run)}".strip())
        parts += part_lines(run)
        facts = [f"{name}: {value}" for name, value in setup_facts(run).items()]
        if run.rerun:
            facts.append(compare(run, run.rerun).sentence())
        parts.append(_fenced("\n".join(facts)))
    parts += [f"[image-{number}]: {url}" for number, url in enumerate(images.urls, 1)]
    return ("\n\n".join(parts) + "\n").encode()


def _image(image: ExportedImage) -> str:
    """A reference: the data stands once, at the end, where it keeps out of the text's way."""
    name = re.sub(r"[^\w .,-]|_", _as_entity, image.name)
    return f"![{name}][image-{image.number}]" if image.number else f"The session has lost {name}."


def _as_entity(character: re.Match[str]) -> str:
    return f"&#{ord(character[0])};"


def _fenced(text: str) -> str:
    fence = fence_for(text)
    return f"{fence}text\n{text}\n{fence}"
