"""The token view of a reply: every character, with whitespace made visible."""

from ...runs.run import Run
from ...runs.wording import VISIBLE
from .lines import NOWHERE, Batch, Line, Piece

TOKENS_AT_A_TIME = 200
LONGEST_LINE = 1200  # Qt lays a whole line out again on each change


class TokenSource:
    def __init__(self, run: Run, *, show_rejected: bool) -> None:
        self._run, self._show_rejected = run, show_rejected
        self._next = 0
        self._pieces: list[Piece] = []
        self._length = 0
        self._lines: list[Line] = []
        self._add_text(run.prefill, 0)

    def is_outdated(self, *, has_ended: bool) -> bool:
        return False

    def take(self, *, has_ended: bool) -> Batch:
        run = self._run
        end = min(len(run.tokens), self._next + TOKENS_AT_A_TIME)
        for index in range(self._next, end):
            token = run.tokens[index]
            guess = self._show_rejected and token.origin == "corrected" and run.guess_for(index)
            if guess:
                self._add(Piece(guess.label.translate(VISIBLE), NOWHERE, "rejected", index))
            self._add_text(token.text, run.offsets[index])
        self._next = end
        unfinished = [Line("tokens", list(self._pieces))] if self._length else []
        lines, self._lines = self._lines, []
        return Batch(lines, unfinished, end < len(run.tokens))

    def _add_text(self, text: str, offset: int) -> None:
        for number, part in enumerate(text.split("\n")):
            if number:
                self._add(Piece("\n".translate(VISIBLE), offset - 1, "quiet"))
                self._end_line()
            # Qt draws spaces and tabs as marks itself, and still wraps at them.
            self._add(Piece(part, offset))
            offset += len(part) + 1
        if self._length > LONGEST_LINE:
            self._end_line()

    def _add(self, piece: Piece) -> None:
        self._length += len(piece.text)
        if self._pieces and not (piece.style or self._pieces[-1].style):
            piece = self._pieces[-1]._replace(text=self._pieces.pop().text + piece.text)
        self._pieces.append(piece)

    def _end_line(self) -> None:
        self._lines.append(Line("tokens", self._pieces))
        self._pieces, self._length = [], 0
