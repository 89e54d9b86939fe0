"""The formatted view of a reply: its reasoning under a line that folds it, then its answer."""

from collections.abc import Callable

from ...chat.parts import PartSpan
from ...runs.markdown.blocks import References, references_in
from ...runs.run import Run
from ...runs.wording import PART_NAMES, reasoning_title
from .chunks import MarkdownChunks, PlainChunks
from .flattening import Nesting, fence_line
from .lines import BLOCK_GAP, Batch, Line, Piece

UNFOLDED, FOLDED = "chevron-down", "chevron-right"


class FormattedSource:
    def __init__(self, run: Run, is_unfolded: Callable[[], bool], *, has_ended: bool) -> None:
        self._run, self._is_unfolded = run, is_unfolded
        # A link may be defined below its use, so these wait for the reply's end.
        self._references: References | None = references_in(run.text) if has_ended else None
        self._index = -1  # of the part that is being laid out
        self._chunks: MarkdownChunks | PlainChunks | None = None  # None while it is folded
        self._toggles: dict[int, Line] = {}  # as they were written, by the index of their part

    def is_outdated(self, *, has_ended: bool) -> bool:
        if has_ended and self._references is None:
            if references_in(self._run.text):
                return True
            self._references = {}
        toggles = self._toggles.items()
        return any(line != self._toggle(index, has_ended=has_ended) for index, line in toggles)

    def take(self, *, has_ended: bool) -> Batch:
        spans = self._spans(has_ended=has_ended)
        is_last, batch = self._index + 1 >= len(spans), Batch([], [], False)
        if self._chunks:
            batch = self._chunks.take(spans[self._index].end, has_ended=has_ended or not is_last)
        if batch.has_more or is_last:
            return batch
        self._index += 1
        opening = self._begin(spans[self._index], has_ended=has_ended)
        return Batch([*batch.final, *batch.tentative, *opening], [], True)

    def _spans(self, *, has_ended: bool) -> list[PartSpan]:
        return (self._run.parts.finished() if has_ended else self._run.parts).spans

    def _begin(self, span: PartSpan, *, has_ended: bool) -> list[Line]:
        run, references = self._run, self._references or {}
        if span.part == "reasoning":
            toggle = self._toggles[self._index] = self._toggle(self._index, has_ended=has_ended)
            chunks = MarkdownChunks(run, span.start, Nesting().quoted(), references)
            self._chunks = chunks if toggle.icon == UNFOLDED else None
            return [toggle]
        if run.request.options.raw:
            self._chunks = PlainChunks(run, span.start, "tokens")
        elif span.part == "tool_calls" or run.request.json_schema:
            language = "json" if span.part == "answer" else ""
            self._chunks = PlainChunks(run, span.start, "code", language)
            fence = fence_line(language or PART_NAMES[span.part])
            fence.gap = BLOCK_GAP
            return [fence]
        else:
            self._chunks = MarkdownChunks(run, span.start, Nesting(), references)
        return []

    def _toggle(self, index: int, *, has_ended: bool) -> Line:
        spans = self._spans(has_ended=has_ended)
        is_growing = index == len(spans) - 1 and not has_ended
        words = "Reasoning…" if is_growing else reasoning_title(self._run, spans[index])
        icon = UNFOLDED if self._is_unfolded() else FOLDED
        return Line("toggle", [Piece(words, style="quiet")], indent=1, gap=BLOCK_GAP, icon=icon)
