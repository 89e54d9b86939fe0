"""Small parts that every page uses. Labels are plain text, since Qt would otherwise guess HTML."""

import html
import sys
from collections.abc import Callable, Mapping
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtGui import QFontDatabase, QPaintEvent, QWheelEvent
from PySide6.QtWidgets import (
    QBoxLayout,
    QComboBox,
    QFrame,
    QHBoxLayout,
    QLabel,
    QLayout,
    QMessageBox,
    QProgressBar,
    QPushButton,
    QScrollArea,
    QStyle,
    QStyleOptionComboBox,
    QStylePainter,
    QTabWidget,
    QVBoxLayout,
    QWidget,
)

from ...protocol.errors import CancelledError, DraftscopeError
from ...protocol.events import Progress
from ...system.progress import Pace

STRETCH = None
CENTRE = Qt.AlignmentFlag.AlignCenter
NO_BAR = Qt.ScrollBarPolicy.ScrollBarAlwaysOff
SHRINKS = QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
WIDEST_POPUP = 700

Margin = int | tuple[int, int, int, int]  # left, top, right, bottom
Actions = dict[str, Callable[[], object]]
# In a row or a column: a widget or a layout, one of those with its stretch factor, or STRETCH.
Item = QWidget | QLayout | tuple[QWidget | QLayout, int] | None


def label(text: str = "", role: str = "", tone: str = "", **properties: object) -> QLabel:
    """With a minimumWidth of 1, a long text is clipped and does not widen the window."""
    widget = QLabel(text, textFormat=Qt.TextFormat.PlainText, **properties)
    widget.setProperty("role", role)
    widget.setProperty("tone", tone)
    return widget


def show_text(line: QLabel, text: str) -> None:
    """Sets a label's text, and hides the label if that is empty."""
    line.setText(text)
    line.setVisible(bool(text))


def button(text: str, action: Callable[[], object], role: str = "", tip: str = "") -> QPushButton:
    widget = QPushButton(text, toolTip=tip)
    widget.setProperty("role", role)
    widget.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    if not any(map(str.isalpha, text)):  # a screen reader would spell the symbol
        widget.setAccessibleName(tip)
    widget.clicked.connect(lambda: action())
    return widget


class Choice(QComboBox):
    """A combo box that passes the mouse wheel on to its parent, and elides a long text's middle."""

    def __init__(self, name: str, least_characters: int = 0) -> None:
        super().__init__(accessibleName=name)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        # Ever shorter ways to write a text. The first that fits is shown, or else the last, elided.
        self.forms_of: Callable[[str], list[str]] = lambda text: [text]
        if least_characters:
            self.setSizeAdjustPolicy(SHRINKS)
            self.setMinimumContentsLength(least_characters)

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()

    def showPopup(self) -> None:
        self.view().setMinimumWidth(min(WIDEST_POPUP, self.view().sizeHintForColumn(0) + 24))
        super().showPopup()

    def paintEvent(self, event: QPaintEvent) -> None:
        self.initStyleOption(option := QStyleOptionComboBox())
        box, field = QStyle.ComplexControl.CC_ComboBox, QStyle.SubControl.SC_ComboBoxEditField
        room = self.style().subControlRect(box, option, field, self).width() - 2
        middle = Qt.TextElideMode.ElideMiddle
        # A box at its full size hint is not elided: `room` can round to less than its text.
        if self.sizeAdjustPolicy() == SHRINKS or self.width() < self.sizeHint().width():
            metrics, forms = self.fontMetrics(), self.forms_of(self.currentText())
            fitting = (form for form in forms if metrics.horizontalAdvance(form) <= room)
            option.currentText = next(fitting, metrics.elidedText(forms[-1], middle, room))
        with (painter := QStylePainter(self)):
            painter.drawComplexControl(box, option)
            painter.drawControl(QStyle.ControlElement.CE_ComboBoxLabel, option)


def choice(name: str, options: Mapping[str, object], least_characters: int = 0) -> QComboBox:
    widget = Choice(name, least_characters)
    for text, value in options.items():
        widget.addItem(text, value)
    return widget


def select(box: QComboBox, value: object) -> None:
    values = [box.itemData(index) for index in range(box.count())]
    box.setCurrentIndex(values.index(value) if value in values else 0)


def set_tone(widget: QWidget, tone: str) -> None:
    if widget.property("tone") != tone:
        widget.setProperty("tone", tone)
        widget.style().polish(widget)


def plain_tip(text: str) -> str:
    """A tooltip that shows `text` literally."""
    return f'<p style="white-space: pre-wrap">{html.escape(text)}</p>' if text else ""


def confirm(parent: QWidget, question: str, action: Callable[[], object], verb: str) -> None:
    """`verb` names the action on its button, in place of "Yes"."""
    box = QMessageBox(parent, windowTitle="Draftscope", textFormat=Qt.TextFormat.PlainText)
    box.setText(question)
    box.setStandardButtons(QMessageBox.StandardButton.Yes | QMessageBox.StandardButton.Cancel)
    box.button(QMessageBox.StandardButton.Yes).setText(verb)
    box.setDefaultButton(QMessageBox.StandardButton.Cancel)
    box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    box.accepted.connect(action)
    box.open()


def row(*items: Item, spacing: int = 8, margin: Margin = 0) -> QBoxLayout:
    return _filled(QHBoxLayout(), items, spacing, margin)


def column(*items: Item, spacing: int = 8, margin: Margin = 0) -> QBoxLayout:
    return _filled(QVBoxLayout(), items, spacing, margin)


def _filled(
    layout: QBoxLayout, items: tuple[Item, ...], spacing: int, margin: Margin
) -> QBoxLayout:
    layout.setSpacing(spacing)
    if isinstance(margin, int):
        margin = margin, margin, margin, margin
    layout.setContentsMargins(*margin)
    for item in items:
        part, stretch = item if isinstance(item, tuple) else (item, 0)
        if part is None:
            layout.addStretch(1)
        elif isinstance(part, QLayout):
            layout.addLayout(part, stretch)
        else:
            layout.addWidget(part, stretch)
    return layout


def framed(layout: QLayout, style: str = "card") -> QFrame:
    frame = QFrame(objectName=style)
    frame.setLayout(layout)
    return frame


def tabbed(name: str, pages: Mapping[str, QWidget]) -> QTabWidget:
    tabs = QTabWidget(documentMode=True, accessibleName=name)
    tabs.tabBar().setAccessibleName(name)
    tabs.tabBar().setDrawBase(False)
    for title, page in pages.items():
        tabs.addTab(page, title)
    return tabs


def scrolling(layout: QLayout) -> QScrollArea:
    area, content = QScrollArea(widgetResizable=True, horizontalScrollBarPolicy=NO_BAR), QWidget()
    area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    content.setLayout(layout)
    area.setWidget(content)
    return area


class ProgressView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.stage, self._detail, self._pace = label(minimumWidth=1), label(role="muted"), Pace()
        self._bar = QProgressBar(maximum=1000, textVisible=False, accessibleName="Progress")
        self.setLayout(column(row((self.stage, 1), self._detail), self._bar, spacing=4))
        self.hide()

    def show_progress(self, progress: Progress, *, moving: bool = True) -> None:
        if not moving:
            self._pace = Pace()
        self.stage.setText(f"{progress.stage}…")
        self._detail.setText(self._pace.describe(progress))
        self._bar.setValue(int(1000 * progress.done / progress.total) if progress.total else 0)
        self.show()


class Notice(QFrame):
    """A non-modal banner: a message, and a button for each action that it offers."""

    def __init__(self) -> None:
        super().__init__(objectName="notice")
        self.message = label(wordWrap=True)
        self.message.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.buttons: dict[str, QPushButton] = {}
        self._choices = row()
        dismiss = button("Dismiss", self.hide, "flat")
        self.setLayout(row((self.message, 1), self._choices, dismiss, margin=(12, 6, 6, 6)))
        self.hide()

    def tell(
        self, message: str, actions: Actions | None = None, details: str = "", tone: str = ""
    ) -> None:
        """It looks like a warning, unless `tone` is "hint"."""
        set_tone(self, tone)
        self.message.setText(message)
        self.message.setToolTip(plain_tip(details))
        for old in self.buttons.values():
            old.hide()
            old.deleteLater()
        offered = (actions or {}).items()
        self.buttons = {text: button(text, partial(self._act, action)) for text, action in offered}
        for new in self.buttons.values():
            self._choices.addWidget(new)
        self.show()

    def withdraw(self, message: str | None) -> None:
        """Hides the banner, if it still shows this message."""
        if self.message.text() == message:
            self.hide()

    def show_error(self, error: DraftscopeError) -> None:
        if not isinstance(error, CancelledError):
            self.tell(str(error))

    def _act(self, action: Callable[[], object]) -> None:
        self.hide()
        action()


def fixed_family() -> str:
    if sys.platform == "win32":  # where Qt would name the thin Courier New
        return "Consolas"
    return QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont).family()
