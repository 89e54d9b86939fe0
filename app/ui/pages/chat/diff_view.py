"""What a reply changes in the files that were attached."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QFont, QTextBlockFormat, QTextCharFormat, QTextCursor
from PySide6.QtWidgets import QApplication, QDialog, QTextEdit, QWidget

from ....runs.attachments import TextFile, patch_lines
from ....runs.colours import Colours
from ....system.units import counted
from ...transcript.lines import PLACEHOLDERS
from ...widgets.basics import button, column, fixed_family, framed, label, row

MOST_LINES = 5000
CUT_SHORT = " The reply was cut short, so the rest shows as removed."


class DiffView(QDialog):
    def __init__(
        self, parent: QWidget, edits: dict[TextFile, str], colours: Colours, *, is_whole: bool
    ) -> None:
        super().__init__(parent, windowTitle="What the reply changes")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        patches = [patch_lines([edit]) for edit in edits.items()]
        self.patch = "".join(f"{line}\n" for lines in patches for line in lines)
        signs = [line[0] for lines in patches for line in lines[2:]]
        counts = f"{counted(signs.count('+'), 'line')} added, {signs.count('-'):,} removed."
        words = counts if signs else "The reply changes nothing."
        self.summary = label(words if is_whole else words + CUT_SHORT, wordWrap=True)
        self.text = QTextEdit(readOnly=True, accessibleName="Diff", objectName="bare")
        self.text.setFont(QFont(fixed_family(), self.font().pointSize()))
        self.text.setTabChangesFocus(True)
        self._write(patches, colours)
        self.copy_button = button("Copy as a patch", self._copy, tip="For git apply or patch -p1")
        self.copy_button.setEnabled(bool(signs))
        footer = row((self.summary, 1), self.copy_button, button("Close", self.accept, "primary"))
        self.setLayout(column((framed(column(self.text, margin=6)), 1), footer, margin=12))
        self.resize(parent.window().size() * 0.75)

    def _copy(self) -> None:
        QApplication.clipboard().setText(self.patch)

    def _write(self, patches: list[list[str]], colours: Colours) -> None:
        cursor = QTextCursor(self.text.document())
        tints = {"+": colours.good, "-": colours.corrected}
        numbered = [(at, line) for lines in patches for at, line in enumerate(lines)]
        if len(numbered) > MOST_LINES:
            numbered[MOST_LINES:] = [(0, "… The patch has the rest.")]
        cursor.beginEditBlock()
        for index, (at, line) in enumerate(numbered):
            block, characters = QTextBlockFormat(), QTextCharFormat()
            if at < 2 or line[0] in "@\\":  # the file's names, a hunk's header, or "\ No newline"
                characters.setForeground(QColor(colours.muted))
            elif tint := tints.get(line[0]):
                block.setBackground(QColor(colours.tint(tint, 0.2)))
            if index == 0:  # a new document already has one block
                cursor.setBlockFormat(block)
            else:
                cursor.insertBlock(block)
            cursor.insertText(line.translate(PLACEHOLDERS), characters)
        cursor.endEditBlock()
