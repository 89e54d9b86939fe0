"""The tour's picture of one round. It is drawn at one size and scaled, so it fills a projector."""

from PySide6.QtCore import QEasingCurve, QPointF, QRect, QRectF, Qt, QVariantAnimation
from PySide6.QtGui import QColor, QFont, QFontMetricsF, QPaintEvent
from PySide6.QtWidgets import QWidget

from ...protocol.events import Candidate, Guess, ModelInfo, Token
from ...runs.wording import OUTCOMES
from ...system.units import format_parameters
from ..state.theme import Theme
from ..widgets.basics import fixed_family
from ..widgets.icons import paint_icon
from .chips import MIDDLE, OUTCOME_ICONS, RIGHT, ChipKind, ChipPainter, chip_label
from .tour_script import Scene, TourRound

WIDTH, HEIGHT = 860, 330
NAMES_WIDTH, CHIP_HEIGHT, NARROWEST_CHIP, GAP = 170, 44, 84, 14
GUESS_TOP, TARGET_TOP, ICON_SIZE = 132, 232, 22
MOST_STRETCH = 1.5  # of the columns, to fill the stage
REVEAL_MS = 700
ORDER: tuple[Scene, ...] = ("text", "guess", "check", "accept", "correct", "time", "same", "end")


class TourStage(QWidget):
    def __init__(self, shown: TourRound, theme: Theme) -> None:
        super().__init__()
        self.setMinimumSize(WIDTH // 2, HEIGHT // 2)
        self._shown, self._theme = shown, theme
        self._scene: Scene = "text"
        self._small, self._strong, self._fixed = self.font(), self.font(), QFont(fixed_family())
        for font, pixels in ((self._small, 14), (self._strong, 17), (self._fixed, 18)):
            font.setPixelSize(pixels)
        self._strong.setWeight(QFont.Weight.DemiBold)
        self._reveal = QVariantAnimation(self, startValue=0.0, endValue=1.0, duration=REVEAL_MS)
        self._reveal.setEasingCurve(QEasingCurve.Type.OutSine)
        self._reveal.valueChanged.connect(lambda _share: self.update())
        theme.changed.connect(self.update)

    def show_scene(self, scene: Scene) -> None:
        self._scene = scene
        self._reveal.stop()
        self._reveal.start()
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        scale = min(self.width() / WIDTH, self.height() / HEIGHT)
        with (painter := ChipPainter(self, self._theme.colours)):
            painter.translate(
                (self.width() - scale * WIDTH) / 2, (self.height() - scale * HEIGHT) / 2
            )
            painter.scale(scale, scale)
            self._paint_reply(painter)
            if self._scene == "text":
                self._paint_one_at_a_time(painter)
            elif self._scene == "time":
                self._paint_times(painter)
            elif self._scene == "same":
                self._paint_rankings(painter)
            else:
                self._paint_rows(painter)

    def _opacity(self, scene: Scene, place: int = 0, count: int = 1) -> float:
        """Of what appears in that scene, as the one at `place` of `count` that come in turn."""
        if scene != self._scene:
            return float(ORDER.index(scene) < ORDER.index(self._scene))
        return min(1.0, max(0.0, self._reveal.currentValue() * count - place))

    def _paint_reply(self, painter: ChipPainter) -> None:
        """The end of the text so far, and after it the round's tokens, once they have joined it."""
        metrics, tokens = QFontMetricsF(self._fixed), self._shown.tokens
        caption = f"The reply so far. Prompt: {' '.join(self._shown.run.request.prompt.split())}"
        painter.write(QRectF(0, 0, WIDTH, 24), caption, self._small, "muted")
        painter.fill(QRectF(0, 28, WIDTH, 64), "faint", 0.12)
        widths = [metrics.horizontalAdvance(chip_label(token.label)) + 8 for token in tokens]
        room = max(0.0, WIDTH - 44 - sum(widths) - 3 * len(widths))
        words = " ".join(self._shown.text_before.split())
        before = metrics.elidedText(words, Qt.TextElideMode.ElideLeft, room)
        box = QRectF(16, 44, metrics.horizontalAdvance(before) + 1, 32)
        painter.write(box, before, self._fixed)
        for place, (token, width) in enumerate(zip(tokens, widths, strict=True)):
            is_guessed = token.origin == "accepted"
            opacity = self._opacity("correct")
            if is_guessed:
                opacity = self._opacity("accept", place, self._shown.round.accepted)
            if opacity:
                box = QRectF(box.right() + 3, box.top(), width, box.height())
                painter.setOpacity(opacity)
                painter.chip(box, token.label, token.origin, self._fixed)
        painter.setOpacity(1)
        painter.fillRect(QRectF(box.right() + 4, 46, 2, 28), QColor(painter.colours.accent))

    def _paint_name(self, painter: ChipPainter, top: float, name: str, detail: str) -> None:
        painter.write(QRectF(0, top, NAMES_WIDTH - GAP, 24), name, self._strong)
        painter.write(QRectF(0, top + 24, NAMES_WIDTH - GAP, 20), detail, self._small, "muted")

    def _paint_rows(self, painter: ChipPainter) -> None:
        shown, boxes = self._shown, self._column_boxes()
        self._paint_name(painter, GUESS_TOP, shown.drafter.capitalize(), _size(shown.draft_model))
        self._paint_name(painter, TARGET_TOP, "Target", _size(shown.run.started.engine.target))
        painter.setOpacity(self._opacity("check"))
        whole = boxes[0].united(boxes[-1]).translated(0, TARGET_TOP).adjusted(-9, -9, 9, 9)
        painter.fill(whole, "accent", 0, Qt.PenStyle.SolidLine)
        caption = QRectF(whole.left(), whole.bottom() + 4, whole.width(), 24)
        one_pass = f"one pass, {shown.round_ms - shown.round.draft_ms:.0f} ms"
        painter.write(caption, one_pass, self._small, "accent", MIDDLE)
        for place, (box, (guess, token)) in enumerate(zip(boxes, shown.pairs, strict=True)):
            self._paint_column(painter, box, place, guess, token)

    def _paint_one_at_a_time(self, painter: ChipPainter) -> None:
        shown, top = self._shown, (GUESS_TOP + TARGET_TOP) / 2
        self._paint_name(painter, top, "Target", _size(shown.run.started.engine.target))
        count = len(shown.tokens)
        each = f"one pass, {shown.alone_ms / count:.0f} ms"
        width = (WIDTH - NAMES_WIDTH) / count - GAP
        for place in range(count):
            box = QRectF(NAMES_WIDTH + place * (width + GAP), top, width, CHIP_HEIGHT)
            painter.setOpacity(self._opacity("text", place, count))
            painter.chip(box, "?", "waiting", self._fixed)
            painter.write(box.translated(0, CHIP_HEIGHT - 6), each, self._small, "accent", MIDDLE)

    def _column_boxes(self) -> list[QRectF]:
        metrics, widths = QFontMetricsF(self._fixed), []
        for pair in self._shown.pairs:
            widest = max(metrics.horizontalAdvance(chip_label(part.label)) for part in pair if part)
            widths.append(max(NARROWEST_CHIP, widest + 24) + GAP)
        left, boxes = NAMES_WIDTH + 10.0, []
        scale = min(MOST_STRETCH, (WIDTH - left) / sum(widths))
        for width in widths:
            boxes.append(QRectF(left, 0, scale * width - GAP, CHIP_HEIGHT))
            left += scale * width
        return boxes

    def _paint_column(
        self,
        painter: ChipPainter,
        box: QRectF,
        place: int,
        guess: Guess | None,
        token: Token | None,
    ) -> None:
        shown, upper = self._shown, box.translated(0, GUESS_TOP)
        judged = self._opacity("correct")
        if place < shown.round.accepted:
            judged = self._opacity("accept", place, shown.round.accepted)
        if guess:
            painter.setOpacity(self._opacity("guess", place, len(shown.round.guesses)))
            painter.chip(upper, guess.label, guess.outcome if judged else "waiting", self._fixed)
        painter.setOpacity(self._opacity("check"))
        # The target's choices after a wrong guess are never read, so no recording has them.
        kind: ChipKind = token.origin if token else "unchecked"
        label = token.label if token else "…"
        painter.chip(
            box.translated(0, TARGET_TOP), label, kind if judged else "waiting", self._fixed
        )
        painter.setOpacity(judged)
        word = OUTCOMES[guess.outcome] if guess else "bonus"
        above = QRectF(upper.left() - GAP / 2, GUESS_TOP - 26, upper.width() + GAP, 22)
        painter.write(above, word, self._small, "muted", MIDDLE)
        if guess and guess.outcome in OUTCOME_ICONS:
            name, ink = OUTCOME_ICONS[guess.outcome]
            self._paint_icon(painter, QPointF(box.center().x(), upper.bottom() + 24), name, ink)

    def _paint_icon(self, painter: ChipPainter, centre: QPointF, name: str, ink: str) -> None:
        """Outside the stage's scale, which would blur it."""
        size = round(ICON_SIZE * painter.worldTransform().m11())
        box = QRect(0, 0, size, size)
        box.moveCenter(painter.worldTransform().map(centre).toPoint())
        painter.setWorldMatrixEnabled(False)
        paint_icon(painter, box, name, getattr(painter.colours, ink))
        painter.setWorldMatrixEnabled(True)

    def _paint_times(self, painter: ChipPainter) -> None:
        shown, draft_ms, count = self._shown, self._shown.round.draft_ms, len(self._shown.tokens)
        ours = [("guessing", draft_ms), ("one pass", shown.round_ms - draft_ms)]
        self._paint_timeline(painter, GUESS_TOP, "This round", ours)
        alone = [("one pass", shown.alone_ms / count)] * count
        self._paint_timeline(painter, TARGET_TOP, "The target alone", alone)

    def _paint_timeline(
        self, painter: ChipPainter, top: float, name: str, parts: list[tuple[str, float]]
    ) -> None:
        """Both timelines have one scale, and grow at one pace."""
        self._paint_name(painter, top, name, f"{sum(ms for _, ms in parts):.0f} ms")
        room, left = WIDTH - NAMES_WIDTH, float(NAMES_WIDTH)
        pixels_per_ms = room / max(self._shown.alone_ms, self._shown.round_ms, 1)
        reached = QRectF(0, 0, NAMES_WIDTH + room * self._opacity("time"), HEIGHT)
        for text, ms in parts:
            box = QRectF(left, top, max(2.0, ms * pixels_per_ms - 3), CHIP_HEIGHT)
            if reached.intersects(box):
                ink = "faint" if text == "guessing" else "accepted"
                painter.fill(box.intersected(reached), ink, 0.35)
            if reached.contains(box):
                painter.write(box, text, self._small, align=MIDDLE)
                below = box.translated(0, CHIP_HEIGHT - 8)
                painter.write(below, f"{ms:.0f} ms", self._small, "muted", MIDDLE)
            left += ms * pixels_per_ms

    def _paint_rankings(self, painter: ChipPainter) -> None:
        """Both models' likeliest tokens, where the target wrote its own."""
        shown = self._shown
        guess, token = shown.pairs[len(shown.tokens) - 1][0], shown.tokens[-1]
        painter.setOpacity(self._opacity("same"))
        self._paint_ranking(painter, WIDTH / 2 + 20, "Target", "decides", token.top, token.id)
        if guess:
            top = guess.top or (Candidate(guess.id, guess.label, guess.draft_probability),)
            self._paint_ranking(
                painter, 0, shown.drafter.capitalize(), "only suggests", top, guess.id
            )

    def _paint_ranking(
        self,
        painter: ChipPainter,
        left: float,
        name: str,
        role: str,
        top: tuple[Candidate, ...],
        chosen: int,
    ) -> None:
        box = QRectF(left, 112, WIDTH / 2 - 20, 34)
        painter.write(box, f"{name}: {role}", self._strong)
        painter.write(box, "its likeliest tokens here", self._small, "muted", RIGHT)
        for candidate in top[:5]:
            box.translate(0, box.height())
            painter.candidate(box, candidate, self._fixed, is_chosen=candidate.id == chosen)


def _size(model: ModelInfo | None) -> str:
    return f"{format_parameters(model.parameters)} parameters" if model else ""
