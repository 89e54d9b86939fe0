"""One round: the guesses above the target's choices, beside both models' likeliest tokens."""

from collections.abc import Sequence

from PySide6.QtCore import QRectF, Qt, Signal
from PySide6.QtGui import QColor, QFont, QFontMetrics, QMouseEvent, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QWidget

from ...protocol.events import Candidate, Guess, Token
from ...runs.run import Run
from ...runs.wording import MARKS, VISIBLE
from ..state.theme import Theme
from ..transcript.lines import PLACEHOLDERS
from ..transcript.looks import LOOKS, mark
from ..widgets.basics import CENTRE, fixed_family

NAME_WIDTH, RANKING_WIDTH, SPACING, LONGEST_LABEL = 50, 116, 5, 14
BOTH_RANKINGS_WIDTH = 540  # a narrower strip leaves out the draft's top five
LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter
RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter


class RoundStrip(QWidget):
    token_chosen = Signal(int)

    def __init__(self, theme: Theme) -> None:
        super().__init__()
        self._theme = theme
        self._small = QFont(self.font())
        self._fixed = QFont(fixed_family(), self.font().pointSize())
        self._small.setPointSize(self.font().pointSize() - 1)
        self._line = max(QFontMetrics(self._small).height(), 14)  # some fonts leave no gap
        self.setFixedHeight(6 * self._line + 2)
        self.columns: list[tuple[Guess | None, Token | None]] = []
        self._first_token = self._focus = 0
        self._boxes: dict[int, QRectF] = {}
        theme.changed.connect(self.update)

    def show_token(self, run: Run, index: int) -> None:
        number = run.tokens[index].round
        self._first_token = first = run.first_token_of(number)
        guesses = run.rounds[number].guesses
        tokens = run.tokens[first : run.first_token_of(number + 1)]
        self.columns = [
            (guesses[at] if at < len(guesses) else None, tokens[at] if at < len(tokens) else None)
            for at in range(max(len(guesses), len(tokens)))
        ]
        self._focus = index - first
        described = (_caption(guess) for guess in guesses)
        self.setAccessibleDescription(" ".join(described))
        self.update()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        for at, box in self._boxes.items():
            if box.contains(event.position()) and self.columns[at][1]:
                self.token_chosen.emit(self._first_token + at)

    def paintEvent(self, event: QPaintEvent) -> None:
        if not self.columns:
            return
        guess, token = self.columns[self._focus]
        rankings = 2 if self.width() >= BOTH_RANKINGS_WIDTH else 1
        right = self.width() - rankings * (RANKING_WIDTH + 2 * SPACING)
        with QPainter(self) as painter:
            self._paint_columns(painter, right)
            own = [Candidate(guess.id, guess.label, guess.draft_probability)] if guess else []
            drafted = guess.top if guess and guess.top else own
            if rankings == 2:
                self._paint_ranking(painter, right + 2 * SPACING, "Draft's top", drafted, guess)
            left = self.width() - RANKING_WIDTH
            self._paint_ranking(painter, left, "Target's top", token.top if token else (), token)

    def _paint_columns(self, painter: QPainter, right: int) -> None:
        colours, line = self._theme.colours, self._line
        rows = [QRectF(0, top * line, NAME_WIDTH, 1.6 * line) for top in (1.3, 3.2)]
        for name, box in zip(("Draft", "Target"), rows, strict=True):
            self._text(painter, box, name, LEFT, self._small, colours.muted)
        widths = [self._width_of(*column) for column in self.columns]
        first, room = 0, right - 24 - NAME_WIDTH
        while first < self._focus and sum(widths[first : self._focus + 1]) > room:
            first += 1
        left, self._boxes = NAME_WIDTH, {}
        for at in range(first, len(widths)):
            if left + widths[at] > right - 18 and at > self._focus:
                rest = QRectF(left, rows[0].top(), 30, rows[0].height())
                self._text(painter, rest, f"+{len(widths) - at}", LEFT, self._small, colours.muted)
                break
            guess, token = self.columns[at]
            width = widths[at] - SPACING
            upper, lower = (QRectF(left, row.top(), width, row.height()) for row in rows)
            self._boxes[at] = QRectF(left - 2, 1, width + 4, self.height() - 2)
            if guess:
                self._paint_guess(painter, upper, guess)
            if token:
                sign = "" if token.origin == "accepted" else MARKS[token.origin]
                shown = f"{_label(token.label)} {sign}"
                self._text(painter, lower, shown.strip(), CENTRE, self._fixed, colours.text)
                mark(painter, self._theme.colours, [lower.toRect()], LOOKS["origin"][token.origin])
                below, share = QRectF(left, lower.bottom(), width, line), f"{token.probability:.0%}"
                self._text(painter, below, share, CENTRE, self._small, colours.muted)
            if at == self._focus:
                painter.setPen(QPen(QColor(colours.text), 1))
                painter.drawRoundedRect(self._boxes[at], 4, 4)
            left += widths[at]

    def _paint_guess(self, painter: QPainter, box: QRectF, guess: Guess) -> None:
        colours, font = self._theme.colours, QFont(self._fixed)
        font.setStrikeOut(guess.outcome == "rejected")
        font.setItalic(guess.outcome == "unchecked")
        if guess.outcome == "rejected":
            painter.fillRect(box, QColor(colours.hover))
        ink = colours.text if guess.outcome == "accepted" else colours.muted
        self._text(painter, box, _label(guess.label), CENTRE, font, ink)
        if guess.outcome == "accepted":
            mark(painter, self._theme.colours, [box.toRect()], LOOKS["origin"]["accepted"])
        above = QRectF(box.left(), 2, box.width(), self._line)
        self._text(painter, above, _caption(guess), CENTRE, self._small, colours.muted)

    def _paint_ranking(
        self,
        painter: QPainter,
        left: int,
        title: str,
        top: Sequence[Candidate],
        chosen: Guess | Token | None,
    ) -> None:
        colours, box = self._theme.colours, QRectF(left, 0, RANKING_WIDTH, self._line)
        self._text(painter, box, title, LEFT, self._small, colours.muted)
        for candidate in top[:5]:
            box.translate(0, self._line)
            bar = QRectF(left, box.top() + 1, RANKING_WIDTH * candidate.probability, self._line - 1)
            painter.fillRect(bar, QColor(colours.selection))
            font = QFont(self._small)
            font.setBold(chosen is not None and candidate.id == chosen.id)
            cut = Qt.TextElideMode.ElideRight
            text = QFontMetrics(font).elidedText(_label(candidate.label), cut, RANKING_WIDTH - 40)
            self._text(painter, box.adjusted(2, 0, 0, 0), text, LEFT, font, colours.text)
            self._text(painter, box, f"{candidate.probability:.0%}", RIGHT, font, colours.text)

    def _width_of(self, guess: Guess | None, token: Token | None) -> int:
        fixed, small = QFontMetrics(self._fixed), QFontMetrics(self._small)
        widths = [fixed.horizontalAdvance(f"{_label(token.label)} +") if token else 0, 34]
        if guess:
            widths.append(fixed.horizontalAdvance(_label(guess.label)))
            widths.append(small.horizontalAdvance(_caption(guess)))
        return max(widths) + 6 + SPACING

    @staticmethod
    def _text(
        painter: QPainter, box: QRectF, text: str, align: Qt.AlignmentFlag, font: QFont, ink: str
    ) -> None:
        painter.setFont(font)
        painter.setPen(QColor(ink))
        painter.drawText(box, align, text)


def _label(text: str) -> str:
    shown = text.translate(VISIBLE).translate(PLACEHOLDERS)
    return shown if len(shown) <= LONGEST_LABEL else f"{shown[: LONGEST_LABEL - 1]}…"


def _caption(guess: Guess) -> str:
    return f"{MARKS[guess.outcome]} {guess.drafter}"
