"""Writes runs into the document a slice of time at a time, each with its prompt and its footer."""

import time
from collections.abc import Callable

from ...protocol.requests import images_in
from ...runs.attachments import ComposedMessage
from ...runs.run import Run
from ...runs.wording import request_notes
from .bubble_images import image_line
from .document import LineDocument
from .flattening import BLANK
from .highlighting import LexerNotReadyError
from .lines import CHUNK_CHARACTERS, UNMARKED_SPACE, Line, LineSource, Piece, verbatim

SLICE_SECONDS = 0.008
LONGEST_PROMPT, MOST_PROMPT_LINES = 2 * CHUNK_CHARACTERS, 200
FOOTER_GAP = 0.7


class Writer:
    def __init__(
        self,
        document: LineDocument,
        source_for: Callable[[Run], LineSource],
        has_ended: Callable[[Run], bool],
        *,
        prompts: bool,
        footers: bool,
    ) -> None:
        self._document, self._source_for, self._has_ended = document, source_for, has_ended
        self._prompts, self._footers = prompts, footers
        self._bodies: list[int] = []  # for each run that was begun, the first line of its reply
        self._finished_runs = 0
        self._source: LineSource | None = None
        self._tentative: list[Line] = []  # the document's last lines, which may still change

    def write(self, runs: list[Run]) -> bool:
        """True if there is more to write."""
        deadline = time.perf_counter() + SLICE_SECONDS
        while self._finished_runs < len(runs):
            self._document.begin_edit()
            try:
                has_more = self._step(runs[self._finished_runs], runs)
            except LexerNotReadyError:
                return True
            finally:
                self._document.end_edit()
            if not has_more or time.perf_counter() > deadline:
                return has_more
        return False

    def rewind_to(self, index: int) -> None:
        """Takes back the reply of the run with this index, and all after it."""
        if index < len(self._bodies):
            self._document.begin_edit()
            self._document.keep_first(self._bodies[index])
            self._document.end_edit()
            del self._bodies[index + 1 :]
            self._finished_runs, self._source, self._tentative = index, None, []

    def _step(self, run: Run, runs: list[Run]) -> bool:
        document, has_ended = self._document, self._has_ended(run)
        if self._source and self._source.is_outdated(has_ended=has_ended):
            self.rewind_to(self._finished_runs)
        if len(self._bodies) == self._finished_runs:
            for line in [*_prompt_lines(run), _name_line(run)] if self._prompts else []:
                document.append(run, line)
            self._bodies.append(len(document.lines))
        self._source = self._source or self._source_for(run)
        final, tentative, has_more = self._source.take(has_ended=has_ended)
        self._replace_tentative(run, [*final, *tentative])
        self._tentative = tentative
        if has_more or not has_ended:
            return has_more
        if self._footers:
            document.append(run, Line("footer", [Piece(UNMARKED_SPACE)], gap=FOOTER_GAP))
        self._finished_runs, self._source, self._tentative = self._finished_runs + 1, None, []
        return run is not runs[-1]

    def _replace_tentative(self, run: Run, lines: list[Line]) -> None:
        document, same = self._document, 0
        while same < min(len(lines), len(self._tentative)) and lines[same] == self._tentative[same]:
            same += 1
        document.keep_first(len(document.lines) - len(self._tentative) + same)
        for line in lines[same:]:
            document.append(run, line)


def _prompt_lines(run: Run) -> list[Line]:
    message = ComposedMessage.of(run.started.request)
    lines = [
        Line(
            "prompt", [_note(note)], 1, icon="paperclip" if index < len(message.files) else "braces"
        )
        for index, note in enumerate(request_notes(run.started.request))
    ]
    if images := images_in(run.request.messages[-1:]):
        lines.insert(0, image_line(images))
    prompt, start = message.text, len(run.request.prompt) - len(message.text)
    shown = "\n".join(prompt[:LONGEST_PROMPT].split("\n")[:MOST_PROMPT_LINES])
    if shown:
        lines += verbatim(shown, start, "prompt")
    if len(prompt) > len(shown):
        lines.append(Line("prompt", [_note(f"… and {len(prompt) - len(shown):,} more characters")]))
    return lines or [Line("prompt", [BLANK])]


def _name_line(run: Run) -> Line:
    name = run.started.engine.target.file.removesuffix(".gguf")
    pieces = [Piece(name, style="quiet small bold")]
    if run.prefill:
        pieces.append(Piece(f"{UNMARKED_SPACE}·{UNMARKED_SPACE}edited", style="quiet small"))
    return Line("name", pieces)


def _note(text: str) -> Piece:
    return Piece(text, style="quiet small")
