"""Two-line rows with badges, for lists of models and of set-ups."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from PySide6.QtCore import QEvent, QModelIndex, QObject, QPersistentModelIndex, QRect, QSize, Qt
from PySide6.QtGui import QColor, QFont, QFontMetrics, QHelpEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import (
    QAbstractItemView,
    QSizePolicy,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QToolTip,
    QWidget,
)

from ..state.theme import current_colours
from .basics import plain_tip
from .icons import paint_icon

Index = QModelIndex | QPersistentModelIndex
GAP, BADGE_PADDING, ROW_PADDING = 5, 6, 10  # in pixels
LEAST_DETAIL_WIDTH = 110  # with less room than this for the detail, badges lose their words
BADGE_SCALE, BADGE_TINT = 0.88, 0.13
LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter


class Badge(NamedTuple):
    text: str
    icon: str  # Lucide's name
    tip: str
    ink: str = "muted"  # a field of Colours


class Card(NamedTuple):
    title: str
    detail: str = ""
    corner: str = ""  # at the end of the first line
    marks: Sequence[Badge] = ()  # its state, after the title
    badges: Sequence[Badge] = ()  # what it is, at the end of the second line
    tip: str = ""

    @property
    def spoken(self) -> str:
        """All but the title, for a screen reader."""
        words = self.detail, self.corner, *(badge.text for badge in (*self.marks, *self.badges))
        return ", ".join(filter(None, words))


class _BadgeStyle:
    def __init__(self, font: QFont) -> None:
        self._font = QFont(font)
        self._font.setPointSizeF(BADGE_SCALE * font.pointSizeF())
        self._metrics = QFontMetrics(self._font)
        self.height = self._metrics.height() + 4
        self._icon_size = self.height - 7

    def width(self, badge: Badge) -> int:
        text_width = self._metrics.horizontalAdvance(badge.text) + 4 if badge.text else 0
        return 2 * BADGE_PADDING + self._icon_size + text_width

    def span(self, badges: Sequence[Badge]) -> int:
        return sum(self.width(badge) + GAP for badge in badges)

    def placed(self, badges: Sequence[Badge], left: int, top: int) -> list[tuple[Badge, QRect]]:
        return [
            (badge, QRect(left + self.span(badges[:at]), top, self.width(badge), self.height))
            for at, badge in enumerate(badges)
        ]

    def paint(self, painter: QPainter, badge: Badge, box: QRect) -> None:
        colours = current_colours()
        ink = getattr(colours, badge.ink)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(QColor(colours.tint(ink, BADGE_TINT)))
        painter.drawRoundedRect(box, 5, 5)
        size = self._icon_size
        icon_box = QRect(box.x() + BADGE_PADDING, box.y() + (box.height() - size) // 2, size, size)
        paint_icon(painter, icon_box, badge.icon, ink)
        painter.setPen(QColor(ink))
        painter.setFont(self._font)
        painter.drawText(box.adjusted(BADGE_PADDING + size + 4, 0, 0, 0), LEFT, badge.text)


def _tip_at(event: QHelpEvent, badges: Sequence[tuple[Badge, QRect]]) -> str:
    return next((badge.tip for badge, box in badges if box.contains(event.pos())), "")


class _CardLayout:
    """Where the parts of a card go in its row."""

    def __init__(self, card: Card, row: QRect, font: QFont) -> None:
        self.style, self.bold = _BadgeStyle(font), QFont(font)
        self.bold.setWeight(QFont.Weight.DemiBold)
        style, inner = self.style, row.adjusted(ROW_PADDING, 0, -ROW_PADDING, 0)
        top = row.center().y() - style.height
        below = top + style.height + 2
        corner_width = QFontMetrics(font).horizontalAdvance(card.corner) + 1
        self.corner = QRect(inner.right() - corner_width + 1, top, corner_width, style.height)
        room = inner.width() - corner_width - style.span(card.marks) - 2 * GAP
        wanted = QFontMetrics(self.bold).horizontalAdvance(card.title) + 2
        self.title = QRect(inner.x(), top, min(wanted, room), style.height)
        badges = card.badges
        if inner.width() - style.span(badges) < LEAST_DETAIL_WIDTH:
            badges = [badge._replace(text="", tip=f"{badge.text}. {badge.tip}") for badge in badges]
        self.detail = QRect(inner.x(), below, inner.width() - style.span(badges), style.height)
        self.badges = style.placed(card.marks, self.title.right() + 2 * GAP, top)
        self.badges += style.placed(badges, self.detail.right() + GAP + 1, below)


class CardDelegate(QStyledItemDelegate):
    def __init__(self, card_at: Callable[[int], Card | None], parent: QObject) -> None:
        """A row that has no card is painted as one line of plain text."""
        super().__init__(parent)
        self._card_at = card_at

    def sizeHint(self, option: QStyleOptionViewItem, index: Index) -> QSize:
        style, metrics = _BadgeStyle(option.font), option.fontMetrics
        if (card := self._card_at(index.row())) is None:
            return QSize(super().sizeHint(option, index).width(), style.height + ROW_PADDING)
        first = metrics.horizontalAdvance(f"{card.title} {card.corner}") + style.span(card.marks)
        second = metrics.horizontalAdvance(card.detail) + style.span(card.badges)
        return QSize(max(first, second) + 4 * ROW_PADDING, 2 * style.height + 16)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        colours, card = current_colours(), self._card_at(index.row())
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.fillRect(option.rect, QColor(colours.surface))
        is_selected = option.state & QStyle.StateFlag.State_Selected
        if is_selected or option.state & QStyle.StateFlag.State_MouseOver:
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(QColor(colours.selection if is_selected else colours.hover))
            painter.drawRoundedRect(option.rect.adjusted(0, 1, 0, -1), 7, 7)
        if card is None:
            box = option.rect.adjusted(ROW_PADDING, 0, -ROW_PADDING, 0)
            _write(painter, index.data(), box, option.font, colours.text)
        else:
            layout, middle = (
                _CardLayout(card, option.rect, option.font),
                Qt.TextElideMode.ElideMiddle,
            )
            _write(painter, card.title, layout.title, layout.bold, colours.text, middle)
            _write(painter, card.corner, layout.corner, option.font, colours.text)
            _write(painter, card.detail, layout.detail, option.font, colours.muted)
            for badge, box in layout.badges:
                layout.style.paint(painter, badge, box)
        painter.restore()

    def helpEvent(
        self,
        event: QHelpEvent,
        view: QAbstractItemView,
        option: QStyleOptionViewItem,
        index: Index,
    ) -> bool:
        if not index.isValid() or (card := self._card_at(index.row())) is None:
            return super().helpEvent(event, view, option, index)
        tip = _tip_at(event, _CardLayout(card, option.rect, option.font).badges)
        QToolTip.showText(event.globalPos(), plain_tip(tip or card.tip or card.title), view)
        return True


def _write(
    painter: QPainter,
    text: str,
    box: QRect,
    font: QFont,
    colour: str,
    elision: Qt.TextElideMode = Qt.TextElideMode.ElideRight,
) -> None:
    painter.setFont(font)
    painter.setPen(QColor(colour))
    line = " ".join(text.split())
    painter.drawText(box, LEFT, QFontMetrics(font).elidedText(line, elision, box.width()))


class BadgeStrip(QWidget):
    """Badges by themselves, on as many lines as they need."""

    def __init__(self) -> None:
        super().__init__()
        self.badges: Sequence[Badge] = ()
        policy = QSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Minimum)
        policy.setHeightForWidth(True)
        self.setSizePolicy(policy)

    def show_badges(self, badges: Sequence[Badge]) -> None:
        self.badges = badges
        self.setAccessibleName(", ".join(badge.text for badge in badges))
        self.setVisible(bool(badges))
        self.updateGeometry()
        self.update()

    def heightForWidth(self, width: int) -> int:
        return max((box.bottom() + 1 for _, box in self._placed(width)), default=0)

    def sizeHint(self) -> QSize:
        return QSize(0, _BadgeStyle(self.font()).height)

    def paintEvent(self, event: QPaintEvent) -> None:
        style = _BadgeStyle(self.font())
        with QPainter(self) as painter:
            for badge, box in self._placed(self.width()):
                style.paint(painter, badge, box)

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent):
            self.setToolTip(plain_tip(_tip_at(event, self._placed(self.width()))))
        return super().event(event)

    def _placed(self, width: int) -> list[tuple[Badge, QRect]]:
        style, placed, left, top = _BadgeStyle(self.font()), [], 0, 0
        for badge in self.badges:
            if left and left + style.width(badge) > width:
                left, top = 0, top + style.height + GAP
            placed += style.placed([badge], left, top)
            left += style.span([badge])
        return placed
