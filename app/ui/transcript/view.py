"""The transcript's widget: it paints what is in view, and answers the pointer."""

from typing import NamedTuple

from PySide6.QtCore import QEvent, QPoint, QPointF, QRect, Qt, QTimer, QUrl, Signal
from PySide6.QtGui import QContextMenuEvent, QDesktopServices, QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QApplication, QMenu, QToolTip

from ...protocol.requests import images_in
from ...runs.run import Run
from ..state.theme import Theme
from ..widgets.basics import plain_tip
from ..widgets.icons import icon
from ..widgets.image_viewer import ImageViewer, copy_image
from ..widgets.thumbnails import REPAINT_MS, described, paint_thumbnail
from .backdrop import paint_backdrop
from .buttons import PaintedButton, buttons_in, buttons_of, paint_button
from .colouring import STRIP_HEIGHT, paint_marks, paint_selected, paint_washes, strip_of
from .formulas import paint_formula
from .message_actions import ActionsFor, Side
from .scene import PlacedImage, Scene
from .spans import Span
from .text import ReplyText
from .tooltips import token_tooltip

TICK_MS, TIP_DELAY_MS = 1500, 500
COPYING = ("copy", "copy prompt", "copy code")


class Pointed(NamedTuple):
    """What lies under the pointer."""

    button: PaintedButton | None = None
    span: Span | None = None
    token: tuple[Run, int] | None = None
    image: PlacedImage | None = None

    @property
    def link(self) -> str:
        return self.span.link if self.span else ""


class Transcript(ReplyText):
    token_chosen = Signal(object, int)  # a run, and an index into its tokens
    action_chosen = Signal(object, str)  # a run, and the name of one of its MessageActions

    def __init__(self, theme: Theme, *, prompts: bool = True, footers: bool = True) -> None:
        """Each reply may have its prompt above it, and a footer with its actions and figures."""
        super().__init__(theme, prompts=prompts, footers=footers)
        self.setAccessibleName("Transcript")
        self.setMouseTracking(True)
        self.setAcceptDrops(False)  # the window handles drops
        self.actions_for: ActionsFor = lambda _run, _side: []
        self.offers_copying = True
        self.waits_for_thumbnails = False  # as a picture must, which is painted only once
        self._repaint = QTimer(self, singleShot=True, interval=REPAINT_MS)
        self._repaint.timeout.connect(self.viewport().update)
        self._selected: tuple[Run, int] | None = None
        self._must_reveal = False  # the selected token, once it is written
        self._hovered, self._pressed = Pointed(), Pointed()
        self._hovered_prompt: Run | None = None
        self._ticked: object = None  # the key of the button that has just copied
        self._tick = QTimer(self, singleShot=True, interval=TICK_MS, timeout=self._untick)
        self._tip_place = QPoint()
        self._tip = QTimer(self, singleShot=True, interval=TIP_DELAY_MS, timeout=self._show_tip)
        self.written.connect(self._reveal_selected)

    def select(self, run: Run | None, token: int | None) -> None:
        selected = (run, token) if run and token is not None else None
        if selected != self._selected:
            self._selected, self._must_reveal = selected, True
            if selected and _is_in_reasoning(*selected):
                self.unfold_reasoning(selected[0])
            self.viewport().update()
            self._reveal_selected()

    def token_at(self, point: QPoint) -> tuple[Run, int] | None:
        return self._pointed_at(point).token

    def message_at(self, point: QPoint) -> tuple[Run, Side] | None:
        scene = self.scene(QRect(point, point))
        above = [line for _, line in scene.lines() if scene.line_box(line).top() <= point.y()]
        for line, bubble in scene.bubbles():
            if bubble.top() <= point.y() <= bubble.bottom():
                return line.run, "prompt"
        if not above:
            return None
        # A prompt's actions stand in the right half of the line with the model's name.
        is_on_right = point.x() > self.viewport().width() / 2
        line = above[-1]
        is_prompt = line.kind == "prompt" or (line.kind == "name" and is_on_right)
        return line.run, "prompt" if is_prompt else "reply"

    def action_box(self, run: Run, name: str) -> QRect | None:
        """In the viewport's coordinates, even if it is out of view."""
        scene = self.scene()
        for index, line in enumerate(self._document.lines):
            for button in buttons_of(scene, index, self.actions_for) if line.run is run else ():
                if button.action.name == name:
                    return button.box
        return None

    def context_menu(self, point: QPoint) -> QMenu:
        menu = QMenu(self)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        menu.addAction("Copy", self.copy).setEnabled(self.textCursor().hasSelection())
        menu.addAction("Select all", self.selectAll)
        if link := self._pointed_at(point).link:
            menu.addAction(
                "Copy the link's address", lambda: QApplication.clipboard().setText(link)
            )
        if placed := self._pointed_at(point).image:
            menu.addSeparator()
            menu.addAction(icon("images"), "Open the image", lambda: self._open_image(placed))
            menu.addAction(icon("copy"), "Copy the image", lambda: copy_image(self, placed.image))
            menu.addAction(
                icon("download"), "Save the image…", lambda: self._open_image(placed).save()
            )
        if message := self.message_at(point):
            menu.addSeparator()
            run = message[0]
            for action in self.actions_for(*message):
                entry = menu.addAction(action.tip.replace("&", "&&"))
                entry.setEnabled(action.enabled)
                entry.triggered.connect(
                    lambda *_, name=action.name: self.action_chosen.emit(run, name)
                )
                if action.icon:
                    entry.setIcon(icon(action.icon))
        return menu

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        self.context_menu(event.pos()).popup(event.globalPos())

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if not (self._pressed.button or self._pressed.image):
            super().mouseMoveEvent(event)
        point, self._tip_place = event.position().toPoint(), event.globalPosition().toPoint()
        if event.buttons():
            self._hover(Pointed(self._pressed.button), self._hovered_prompt)
            return
        run, side = self.message_at(point) or (None, "reply")
        self._hover(self._pointed_at(point), run if side == "prompt" else None)

    def leaveEvent(self, event: QEvent) -> None:
        super().leaveEvent(event)
        self._hover(Pointed(), None)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        is_left = event.button() == Qt.MouseButton.LeftButton
        self._pressed = self._pointed_at(event.position().toPoint()) if is_left else Pointed()
        if not (self._pressed.button or self._pressed.image):
            super().mousePressEvent(event)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        """On a button it is a second click. On text it selects a word, and opens no link again."""
        if self._pointed_at(event.position().toPoint()).button:
            self.mousePressEvent(event)
        else:
            super().mouseDoubleClickEvent(event)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        pressed, self._pressed = self._pressed, Pointed()
        pointed = self._pointed_at(event.position().toPoint())
        if pressed.button:
            if pointed.button and pointed.button.key == pressed.button.key:
                self._click(pointed.button)
            return
        if pressed.image:
            if pointed.image == pressed.image:
                self._open_image(pressed.image)
            return
        super().mouseReleaseEvent(event)
        if self.textCursor().hasSelection():
            return
        if pressed.link and pressed.link == pointed.link:
            QDesktopServices.openUrl(QUrl(pressed.link))
        elif pressed.token and pressed.token == pointed.token:
            self.token_chosen.emit(*pressed.token)

    def paintEvent(self, event: QPaintEvent) -> None:
        """Only what is in view is coloured, so a long text paints no slower."""
        scene, view = self.scene(event.rect()), self._view
        with QPainter(self.viewport()) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setClipRect(event.rect())
            paint_backdrop(painter, scene)
            self._paint_buttons(painter, scene)
            if view.is_coloured and view.is_formatted:
                paint_washes(painter, scene, view.colouring)
            for span, box in scene.formulas():
                paint_formula(painter, span, box, scene.styles)
            for _, image, place in scene.images():
                if not paint_thumbnail(painter, place, image, wait=self.waits_for_thumbnails):
                    self._repaint.start()
        super().paintEvent(event)
        with QPainter(self.viewport()) as painter:
            if not view.is_formatted:
                paint_marks(painter, scene, view.colouring)
            if view.is_coloured and self._selected:
                paint_selected(painter, scene, *self._selected)
        self._typeset_near(scene)

    def _paint_buttons(self, painter: QPainter, scene: Scene) -> None:
        hovered = self._hovered.button.key if self._hovered.button else None
        for button in buttons_in(scene, self.actions_for):
            is_ticked = button.key == self._ticked
            if button.role == "prompt" and not (is_ticked or button.run is self._hovered_prompt):
                continue
            if self.offers_copying or button.role != "code":
                is_hovered = button.key == hovered
                paint_button(
                    painter, scene.styles, button, is_hovered=is_hovered, is_ticked=is_ticked
                )

    def _pointed_at(self, point: QPoint) -> Pointed:
        scene = self.scene(QRect(point, point))
        for button in buttons_in(scene, self.actions_for):
            if button.box.contains(point):
                return Pointed(button)
        for placed in scene.images():
            if placed.box.contains(point):
                return Pointed(image=placed)
        for formula, box in scene.formulas():
            if box.adjusted(0, 0, 0, STRIP_HEIGHT + 1).contains(point):
                parts = strip_of(formula, box)
                index = next(
                    (i for i, part in parts if part.left() <= point.x() <= part.right()), None
                )
                return Pointed(None, formula, None if index is None else (formula.run, index))
        layout = self.document().documentLayout()
        position = layout.hitTest(QPointF(point) + self._scrolled, Qt.HitTestAccuracy.ExactHit)
        span = next(iter(self.spans.within(position, position + 1)), None)
        if not span or span.part in ("prompt", "image") or span.formula:
            return Pointed()
        index = span.source if span.part == "guess" else span.run.token_at(span.offset_at(position))
        return Pointed(None, span, (span.run, index) if index >= 0 else None)

    def _hover(self, pointed: Pointed, prompt: Run | None) -> None:
        before, self._hovered = self._hovered, pointed
        if pointed.button != before.button or prompt is not self._hovered_prompt:
            self._hovered_prompt = prompt
            self.viewport().update()
        shape = Qt.CursorShape.IBeamCursor
        if pointed.link or pointed.image or (pointed.button and pointed.button.action.enabled):
            shape = Qt.CursorShape.PointingHandCursor
        elif pointed.button:
            shape = Qt.CursorShape.ArrowCursor
        self.viewport().setCursor(shape)
        if pointed == before:
            return
        # A pointer that only crosses a formatted reply must not cover it with tips.
        if QToolTip.isVisible() or pointed.link or not self._view.is_formatted:
            self._show_tip()
        else:
            self._tip.start()

    def _show_tip(self) -> None:
        self._tip.stop()
        pointed, tip = self._hovered, ""
        if pointed.button:
            tip = plain_tip(pointed.button.action.tip)
        elif pointed.image:
            tip = plain_tip(described(pointed.image.image))
        elif pointed.link:
            tip = plain_tip(pointed.link)
        elif pointed.token and pointed.span and self._view.is_coloured:
            tip = token_tooltip(*pointed.token, pointed.span.formula)
        QToolTip.showText(self._tip_place, tip, self)

    def _click(self, button: PaintedButton) -> None:
        if not button.action.enabled:
            return
        if button.action.name in COPYING:
            self._ticked = button.key
            self._tick.start()
            self.viewport().update()
        if button.role == "code":
            QApplication.clipboard().setText(self._document.code_under(button.line))
        elif button.role == "toggle":
            self.toggle_reasoning(button.run)
        else:
            self.action_chosen.emit(button.run, button.action.name)

    def _open_image(self, placed: PlacedImage) -> ImageViewer:
        images = images_in(placed.run.request.messages[-1:])
        viewer = ImageViewer(self, images, images.index(placed.image))
        viewer.open()
        return viewer

    def _untick(self) -> None:
        self._ticked = None
        self.viewport().update()

    def _reveal_selected(self) -> None:
        if self._must_reveal and self._selected:
            self._must_reveal = self.is_writing
            if (position := self.spans.position_of(*self._selected)) is not None:
                self.reveal(position)


def _is_in_reasoning(run: Run, token: int) -> bool:
    spans = (span for span in run.parts.spans if span.part == "reasoning")
    return any(span.start <= run.offsets[token] < span.end for span in spans)
