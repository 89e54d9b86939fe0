"""The transcript's buttons. They are painted, since a long chat would need thousands of widgets."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from PySide6.QtCore import QRect, Qt
from PySide6.QtGui import QColor, QFontMetrics, QPainter

from ...runs.run import Run
from ...runs.wording import run_details, run_footer
from ..widgets.icons import paint_icon
from .document import PlacedLine
from .message_actions import ActionsFor, MessageAction
from .scene import Scene
from .styles import Styles

SIDE, ICON_SIDE = 1.9, 1.05  # in ems
PADDING, LEAST_FIGURES = 6, 60
COPY_CODE = MessageAction("copy code", "copy", "Copy this code")


class PaintedButton(NamedTuple):
    role: Literal["prompt", "reply", "figures", "code", "toggle"]
    line: int  # the index of the line that it stands in
    run: Run
    action: MessageAction
    box: QRect

    @property
    def key(self) -> tuple[Run, int, str]:
        """The same wherever it has scrolled to."""
        return self.run, self.line, self.action.name


def buttons_in(scene: Scene, actions_for: ActionsFor) -> Iterator[PaintedButton]:
    for frame in scene.code_frames():
        if frame.heading:
            run = scene.document.lines[frame.line].run
            yield PaintedButton("code", frame.line, run, COPY_CODE, frame.button.toRect())
    for index, _ in scene.lines():
        yield from buttons_of(scene, index, actions_for)


def buttons_of(scene: Scene, index: int, actions_for: ActionsFor) -> list[PaintedButton]:
    """A prompt's stand under its bubble, in the line of the model's name."""
    line = scene.document.lines[index]
    match line.kind:
        case "toggle":
            box = _row_box(scene, line)
            last_letter = scene.geometry.first_box(line.start + line.characters - 1)
            box.setLeft(round(scene.left) + scene.styles.left_of(0) - PADDING)
            box.setRight(last_letter.right() + PADDING)
            toggle = MessageAction("toggle", line.icon, "Show or hide the reasoning")
            return [PaintedButton("toggle", index, line.run, toggle, box)]
        case "name":
            actions, row = actions_for(line.run, "prompt"), _row_box(scene, line)
            row.setLeft(row.right() + 1 - sum(_width(action, scene.styles) for action in actions))
            placed = _side_by_side(actions, row, scene.styles)
            return [PaintedButton("prompt", index, line.run, *pair) for pair in placed]
        case "footer":
            return _footer(scene, index, line, actions_for(line.run, "reply"))
    return []


def _footer(
    scene: Scene, index: int, line: PlacedLine, actions: Sequence[MessageAction]
) -> list[PaintedButton]:
    styles, row = scene.styles, _row_box(scene, line).adjusted(-PADDING, 0, 0, 0)
    if sum(_width(action, styles) for action in actions) > row.width():
        actions = [action._replace(text="") if action.icon else action for action in actions]
    placed = _side_by_side(actions, row, styles)
    buttons = [PaintedButton("reply", index, line.run, *pair) for pair in placed]
    left = buttons[-1].box.right() + 2 * PADDING if buttons else row.left()
    is_users_own = line.run.prefill and not line.run.tokens
    if not is_users_own and (room := row.right() - left - 2 * PADDING) >= LEAST_FIGURES:
        words, metrics = run_footer(line.run), QFontMetrics(styles.font_for("small"))
        shown = metrics.elidedText(words, Qt.TextElideMode.ElideRight, room)
        tip = "\n".join([words, *run_details(line.run), "Click for this reply's speed."])
        figures = MessageAction("speed", "", tip, shown)
        box = QRect(left, row.top(), _width(figures, styles), row.height())
        buttons.append(PaintedButton("figures", index, line.run, figures, box))
    return buttons


def _row_box(scene: Scene, line: PlacedLine) -> QRect:
    box, height = scene.line_box(line).toRect(), round(scene.styles.em * SIDE)
    return QRect(box.left(), box.center().y() + 1 - height // 2, box.width(), height)


def _side_by_side(
    actions: Sequence[MessageAction], row: QRect, styles: Styles
) -> Iterator[tuple[MessageAction, QRect]]:
    left = row.left()
    for action in actions:
        yield action, (box := QRect(left, row.top(), _width(action, styles), row.height()))
        left += box.width()


def _width(action: MessageAction, styles: Styles) -> int:
    start = round(styles.em * SIDE) if action.icon else PADDING
    if not action.text:
        return start
    return start + QFontMetrics(styles.font_for("small")).horizontalAdvance(action.text) + PADDING


def paint_button(
    painter: QPainter, styles: Styles, button: PaintedButton, *, is_hovered: bool, is_ticked: bool
) -> None:
    action, box, colours = button.action, button.box, styles.colours
    ink = colours.muted if action.enabled else colours.faint
    if is_hovered and action.enabled:
        ink = colours.text
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(QColor(colours.border if button.role == "code" else colours.hover))
        painter.drawRoundedRect(box, 6, 6)
    if action.icon:
        side = round(styles.em * ICON_SIDE)
        inset = (box.height() - side) // 2
        place = QRect(box.left() + inset, box.top() + inset, side, side)
        paint_icon(painter, place, *(("check", colours.good) if is_ticked else (action.icon, ink)))
    if action.text:
        painter.setFont(styles.font_for("small"))
        painter.setPen(QColor(ink))
        words = box.adjusted(box.height() if action.icon else PADDING, 0, PADDING, 0)
        painter.drawText(words, Qt.AlignmentFlag.AlignVCenter, action.text)
