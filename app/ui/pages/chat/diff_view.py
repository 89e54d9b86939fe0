"""What a reply changes in the files that were attached."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QFont, QTextBlockFormat, QTextCharFormat, QTextCursor
from PySide6.QtWidgets import QApplication, QDialog, QFileDialog, QTextEdit, QWidget

from ....protocol.errors import DraftscopeError
from ....runs.attachments import TextFile
from ....runs.colours import Colours
from ....runs.patches import FilePatch, as_text
from ....system.units import counted
from ....system.writing import write_output
from ...transcript.lines import PLACEHOLDERS
from ...widgets.basics import (
    STRETCH,
    button,
    column,
    fixed_family,
    framed,
    label,
    row,
    set_tone,
    show_text,
)
from ...widgets.icons import with_icon

MOST_LINES = 5000
TINT = 0.18
CUT_SHORT = "The reply was cut short, so the rest shows as removed."
BECOMES_UTF8 = "The edit has characters that {name}'s encoding lacks, so the patch makes it UTF-8."
NOT_TEXT = "The file is not in UTF-8, so the clipboard cannot carry this patch. Save it."
HAS_RETURNS = "Pasting may change this patch's line ends, and then it fails. Saving is safer."
HOW_TO_APPLY = "In the file's folder, give it to git apply or patch -p1."


class DiffLine(NamedTuple):
    text: str
    sign: str = ""  # + or - or a space; none for a file's name or a remark
    number: int = 0  # in the file as it is for a removed line, and otherwise as it will be
    is_name: bool = False


class DiffView(QDialog):
    def __init__(
        self, parent: QWidget, edits: dict[TextFile, str], colours: Colours, *, is_whole: bool
    ) -> None:
        super().__init__(parent, windowTitle="What the reply changes")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        patches = [FilePatch.of(file, code) for file, code in edits.items()]
        self._patches = [patch for patch in patches if patch.lines]
        self._content = b"".join(patch.content for patch in self._patches)
        self._text = as_text(self._content)
        added, removed = (sum(patch.lines_with(sign) for patch in patches) for sign in "+-")
        counts = f"{counted(added, 'line')} added, {removed:,} removed."
        self.summary = label(counts if self._patches else "The reply changes nothing.", "title")
        self.caution = label(tone="warning", wordWrap=True)
        self.outcome = label(HOW_TO_APPLY if self._patches else "", "muted", wordWrap=True)
        self.text = QTextEdit(readOnly=True, accessibleName="Diff", objectName="bare")
        self.text.setFont(QFont(fixed_family(), self.font().pointSize()))
        self.text.setLineWrapMode(QTextEdit.LineWrapMode.NoWrap)
        self.text.setTabChangesFocus(True)
        self._write(colours)
        self.copy_button = with_icon(button("Copy as a patch", self._copy), "copy")
        self.save_button = with_icon(button("Save as a patch…", self._save, "primary"), "download")
        self.copy_button.setEnabled(bool(self._text))
        self.save_button.setEnabled(bool(self._content))
        self.save_button.setDefault(True)
        buttons = row(button("Close", self.accept), STRETCH, self.copy_button, self.save_button)
        lines = framed(column(self.text, margin=6))
        parts = self.summary, self.caution, (lines, 1), self.outcome, buttons
        self.setLayout(column(*parts, margin=16))
        show_text(self.caution, " ".join(self._cautions(is_whole=is_whole)))
        self.resize(parent.window().size() * 0.75)

    def _cautions(self, *, is_whole: bool) -> Iterator[str]:
        if not is_whole:
            yield CUT_SHORT
        for patch in self._patches:
            if patch.becomes_utf8:
                yield BECOMES_UTF8.format(name=patch.file.name)
        if self._text is None:
            yield NOT_TEXT
        elif "\r" in self._text:
            yield HAS_RETURNS

    def _copy(self) -> None:
        QApplication.clipboard().setText(self._text or "")
        self._tell(f"Copied. {HOW_TO_APPLY}")

    def _save(self) -> None:
        offered = f"{self._patches[0].file.name}.patch"
        filters = "Patches (*.patch *.diff);;All files (*)"
        if name := QFileDialog.getSaveFileName(self, "Save as a patch", offered, filters)[0]:
            try:
                write_output(Path(name), self._content)
            except DraftscopeError as error:
                self._tell(str(error), "warning")
            else:
                self._tell(f"Saved as {Path(name).name}. {HOW_TO_APPLY}")

    def _tell(self, outcome: str, tone: str = "good") -> None:
        self.outcome.setText(outcome)
        set_tone(self.outcome, tone)

    def _write(self, colours: Colours) -> None:
        every_line = (line for patch in self._patches for line in _shown_lines(patch))
        lines = list(islice(every_line, MOST_LINES))
        if next(every_line, None):
            lines.append(DiffLine("… The patch has the rest."))
        digits = len(str(max((line.number for line in lines), default=0)))
        plain, muted, bold = QTextCharFormat(), QTextCharFormat(), QTextCharFormat()
        muted.setForeground(QColor(colours.muted))
        bold.setFontWeight(QFont.Weight.Bold)
        tints = {"+": colours.good, "-": colours.corrected}
        cursor = QTextCursor(self.text.document())
        cursor.beginEditBlock()
        for index, line in enumerate(lines):
            block, text = QTextBlockFormat(), line.text.translate(PLACEHOLDERS)
            if tint := tints.get(line.sign):
                block.setBackground(QColor(colours.tint(tint, TINT)))
            if line.is_name:
                block.setTopMargin(12 if index else 0)
                block.setBottomMargin(6)
            if index == 0:  # a new document already has one block
                cursor.setBlockFormat(block)
            else:
                cursor.insertBlock(block)
            if line.sign:
                cursor.insertText(f"{line.number:{digits}} {line.sign} ", muted)
                cursor.insertText(text, plain)
            else:
                cursor.insertText(text, bold if line.is_name else muted)
        cursor.endEditBlock()


def _shown_lines(patch: FilePatch) -> Iterator[DiffLine]:
    yield DiffLine(patch.file.name, is_name=True)
    old = new = 0
    for index, line in enumerate(patch.lines[2:]):
        sign = line[0]
        if hunk := re.match(r"@@ -(\d+)\S* \+(\d+)", line):
            old, new = int(hunk[1]), int(hunk[2])
            if index:
                yield DiffLine("…")
        elif sign in "+- ":  # and not "\ No newline at end of file", which no edit changes
            yield DiffLine(line[1:], sign, old if sign == "-" else new)
            old += sign != "+"
            new += sign != "-"
