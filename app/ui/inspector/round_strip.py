"""One round: the guesses above the target's choices, beside both models' likeliest tokens."""

from collections.abc import Sequence
from itertools import groupby

from PySide6.QtCore import QRect, QRectF, Qt, Signal
from PySide6.QtGui import QFont, QFontMetrics, QMouseEvent, QPaintEvent
from PySide6.QtWidgets import QWidget

from ...protocol.events import Candidate, Guess, Token
from ...runs.run import Run
from ...runs.wording import OUTCOMES, drafter_name
from ..state.theme import Theme
from ..widgets.basics import fixed_family
from ..widgets.icons import paint_icon
from .chips import MIDDLE, OUTCOME_ICONS, ChipPainter, chip_label

NAME_WIDTH, RANKING_WIDTH, MORE_WIDTH, NARROWEST_CHIP = 56, 124, 26, 44
SPACING, RANKING_GAP, ICON_SIZE = 6, 14, 13
BOTH_RANKINGS_WIDTH = 660  # a narrower strip leaves out the drafter's top five
# The rows' tops, and a chip's height, in lines of small text.
GUESS_TOP, TARGET_TOP, CHIP_HEIGHT = 1.15, 3.5, 1.4


class RoundStrip(QWidget):
    token_chosen = Signal(int)

    def __init__(self, theme: Theme) -> None:
        super().__init__()
        self._theme = theme
        self._small = QFont(self.font())
        self._fixed = QFont(fixed_family(), self.font().pointSize())
        self._small.setPointSize(self.font().pointSize() - 1)
        self._line = max(QFontMetrics(self._small).height(), 15)  # some fonts leave no gap
        self.setFixedHeight(6 * self._line + 2)
        self.columns: list[tuple[Guess | None, Token | None]] = []
        self._first_token = self._focus = 0
        self._boxes: dict[int, QRectF] = {}  # of the columns in view
        theme.changed.connect(self.update)

    def clear(self) -> None:
        self.columns, self._boxes = [], {}
        self.update()

    def show_token(self, run: Run, index: int) -> None:
        self.clear()
        number = run.tokens[index].round
        self._first_token = run.first_token_of(number)
        self.columns, self._focus = run.pairs_of(number), index - self._first_token
        described = (
            f"{guess.label}: {OUTCOMES[guess.outcome]}." for guess in run.rounds[number].guesses
        )
        self.setAccessibleDescription(" ".join(described))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        for at, box in self._boxes.items():
            if box.contains(event.position()) and self.columns[at][1]:
                self.token_chosen.emit(self._first_token + at)
                break

    def paintEvent(self, event: QPaintEvent) -> None:
        if not self.columns:
            return
        guess, token = self.columns[self._focus]
        has_both = self.width() >= BOTH_RANKINGS_WIDTH
        self._place_columns(self.width() - (1 + has_both) * (RANKING_WIDTH + RANKING_GAP))
        with (painter := ChipPainter(self, self._theme.colours)):
            self._paint_columns(painter)
            left = self.width() - RANKING_WIDTH
            self._paint_ranking(
                painter, left, "Target's top five", token.top if token else (), token
            )
            if guess and has_both:
                left -= RANKING_WIDTH + RANKING_GAP
                own = Candidate(guess.id, guess.label, guess.draft_probability)
                title = "Drafter's top five" if guess.top else "Drafter's guess"
                self._paint_ranking(painter, left, title, guess.top or [own], guess)

    def _place_columns(self, right: int) -> None:
        """As many as fit, from the first or from as far on as brings the chosen one into view."""
        widths = [self._width_of(*column) + SPACING for column in self.columns]
        first, room = 0, right - MORE_WIDTH - NAME_WIDTH
        while first < self._focus and sum(widths[first : self._focus + 1]) > room:
            first += 1
        left, self._boxes = NAME_WIDTH, {}
        for at in range(first, len(widths)):
            if left + widths[at] > NAME_WIDTH + room and at > self._focus:
                break
            self._boxes[at] = QRectF(left, 0, widths[at] - SPACING, self.height())
            left += widths[at]

    def _row(self, column: QRectF, top: float, height: float = CHIP_HEIGHT) -> QRectF:
        return QRectF(column.left(), top * self._line, column.width(), height * self._line)

    def _paint_columns(self, painter: ChipPainter) -> None:
        names, first, last = QRectF(0, 0, NAME_WIDTH, 0), min(self._boxes), max(self._boxes)
        painter.write(self._row(names, GUESS_TOP), "Guess", self._small, "muted")
        painter.write(self._row(names, TARGET_TOP), "Target", self._small, "muted")
        focus = self._row(self._boxes[self._focus], GUESS_TOP, 6 - GUESS_TOP)
        painter.fill(focus.adjusted(-3, -3, 3, 1), "muted", 0, Qt.PenStyle.SolidLine)
        for at, box in self._boxes.items():
            self._paint_column(painter, box, *self.columns[at])
        if first:
            painter.write(self._row(names, 0, 1), f"+{first}", self._small, "muted")
        if more := len(self.columns) - 1 - last:
            after = QRectF(self._boxes[last].right() + SPACING, 0, MORE_WIDTH, 0)
            painter.write(self._row(after, GUESS_TOP), f"+{more}", self._small, "muted")
        self._paint_captions(painter)

    def _paint_column(
        self, painter: ChipPainter, box: QRectF, guess: Guess | None, token: Token | None
    ) -> None:
        if guess:
            painter.chip(self._row(box, GUESS_TOP), guess.label, guess.outcome, self._fixed)
        if guess and guess.outcome in OUTCOME_ICONS:
            name, ink = OUTCOME_ICONS[guess.outcome]
            place = QRect(0, 0, ICON_SIZE, ICON_SIZE)
            between = self._row(box, GUESS_TOP, TARGET_TOP + CHIP_HEIGHT - GUESS_TOP)
            place.moveCenter(between.center().toPoint())
            paint_icon(painter, place, name, getattr(painter.colours, ink))
        if token:
            painter.chip(self._row(box, TARGET_TOP), token.label, token.origin, self._fixed)
            below = self._row(box, TARGET_TOP + CHIP_HEIGHT, 1.1)
            painter.write(below, f"{token.probability:.0%}", self._small, "muted", MIDDLE)

    def _paint_captions(self, painter: ChipPainter) -> None:
        """Names each drafter once, over its guesses, and marks those that were not checked."""
        guessed = [
            (guess, box) for at, box in self._boxes.items() if (guess := self.columns[at][0])
        ]
        for drafter, group in groupby(guessed, key=lambda pair: pair[0].drafter):
            boxes = [box for _, box in group]
            span = self._row(boxes[0].united(boxes[-1]), 0, 1)
            name = drafter_name(drafter)
            if QFontMetrics(self._small).horizontalAdvance(name) > span.width():
                name = drafter.title()
            painter.write(span, name, self._small, "muted")
        if unchecked := [box for guess, box in guessed if guess.outcome == "unchecked"]:
            span = self._row(unchecked[0], TARGET_TOP)
            span.setRight(unchecked[-1].right() + MORE_WIDTH)
            painter.write(span, OUTCOMES["unchecked"], self._small, "muted")

    def _paint_ranking(
        self,
        painter: ChipPainter,
        left: int,
        title: str,
        top: Sequence[Candidate],
        chosen: Guess | Token | None,
    ) -> None:
        box = QRectF(left, 0, RANKING_WIDTH, self._line)
        painter.write(box, title, self._small, "muted")
        for candidate in top[:5]:
            box.translate(0, self._line)
            is_chosen = chosen is not None and candidate.id == chosen.id
            painter.candidate(box, candidate, self._small, is_chosen=is_chosen)

    def _width_of(self, *column: Guess | Token | None) -> int:
        metrics = QFontMetrics(self._fixed)
        widths = (metrics.horizontalAdvance(chip_label(part.label)) for part in column if part)
        return max(NARROWEST_CHIP, max(widths) + 12)
