"""The formatted view of a reply: its reasoning, then its Markdown, a window at a time."""

from ...core.run import Run
from .lines import WINDOW, Batch, Line, Piece, break_point, verbatim
from .markdown import Markdown

THINK, END_THINK = "<think>", "</think>"
LONG_CODE = 400


class FormattedSource:
    def __init__(self, run: Run, *, show_reasoning: bool) -> None:
        self._run, self._show_reasoning = run, show_reasoning
        self._start = 0
        self._fence = ""  # reopens a code block that was cut
        self._continues = False
        self._reasoning: bool | None = None

    def take(self) -> Batch:
        text = self._run.text_between(self._start, self._start + WINDOW)
        if self._reasoning is None:
            return self._begin(text)
        if self._reasoning or self._run.started.request.options.raw:
            return self._plain(text)
        return self._markdown(text)

    def _begin(self, text: str) -> Batch:
        opening = text.lstrip()
        if THINK.startswith(opening) and len(text) < WINDOW and not self._run.finished:
            return Batch([], [], False)
        opens = opening.startswith(THINK)
        self._start = text.index(THINK) + len(THINK) if opens else 0
        self._reasoning = opens or self._run.started.rendered_prompt.rstrip().endswith(THINK)
        heading = f"{'▾' if self._show_reasoning else '▸'} Reasoning"
        return Batch([Line("toggle", [Piece(heading, style="label")])] * self._reasoning, [], True)

    def _plain(self, text: str) -> Batch:
        start, reasoning = self._start, self._reasoning
        full, end = len(text) == WINDOW, text.find(END_THINK) if reasoning else -1
        cut = break_point(text[: -len(END_THINK)]) if full else text.rfind("\n") + 1
        if end >= 0:
            cut, self._reasoning = end, False
        self._start += cut + len(END_THINK) * (end >= 0)

        def lines(part: str, at: int) -> list[Line]:
            made = verbatim(part.removesuffix("\n"), at, "quote" if reasoning else "tokens")
            if reasoning:
                return [line for line in made if self._show_reasoning and line.pieces[0].text]
            return made if part else []

        has_more = full or end >= 0
        return Batch(
            lines(text[:cut], start), lines("" if has_more else text[cut:], start + cut), has_more
        )

    def _markdown(self, text: str) -> Batch:
        full, fence = len(text) == WINDOW, self._fence
        parsed = self._parse(text)
        count, offset = parsed.last_block
        if offset > len(fence):
            self._start, self._fence = self._start + offset - len(fence), ""
            self._continues = False
            return Batch(parsed.lines[:count], [] if full else parsed.lines[count:], full)
        cut = break_point(text) if full else _code_break(text) * bool(parsed.open_fence)
        if not cut:
            return Batch([], parsed.lines, False)
        parsed = self._parse(text[:cut])
        self._start, self._fence, self._continues = self._start + cut, parsed.open_fence, True
        return Batch(parsed.lines, [], True)

    def _parse(self, text: str) -> Markdown:
        parsed = Markdown(self._fence + text, self._start - len(self._fence))
        if self._continues and parsed.lines:
            parsed.lines[0].gap = False
        return parsed


def _code_break(code: str) -> int:
    """After a blank line outside any long string or comment, so a lexer can start afresh."""
    cut = code.rfind("\n\n") + 2
    before = code[:cut]
    inside = before.count('"""') % 2 or before.count("/*") > before.count("*/")
    return cut if cut > LONG_CODE and not inside else 0
