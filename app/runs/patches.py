"""A reply's edit of an attached file as a unified diff: one to read, and one that applies."""

import difflib
import re
from typing import NamedTuple

from .attachments import TextFile
from .text_form import written_like

BYTE_FOR_BYTE = "latin-1"  # it gives each byte a character of its own


class FilePatch(NamedTuple):
    file: TextFile
    lines: list[str]  # to read: of the text, whatever its encoding and line ends
    content: bytes  # for `git apply` and `patch -p1`: of the file's bytes
    becomes_utf8: bool  # the edit has a character that the file's encoding lacks

    @classmethod
    def of(cls, file: TextFile, code: str) -> "FilePatch":
        # A fenced block always ends in a line break, so the file decides whether the edit does.
        code = code.removesuffix("\n") + ("\n" if file.text.endswith("\n") else "")
        encoding = file.form.encoding
        before, after = (written_like(text, file.text, file.form) for text in (file.text, code))
        try:
            new, becomes_utf8 = after.encode(encoding), False
        except UnicodeEncodeError:
            new, becomes_utf8 = after.encode(), True
        parts = file.name.encode(), before.encode(encoding, "replace"), new
        byte_lines = _unified_diff(*(part.decode(BYTE_FOR_BYTE) for part in parts))
        content = "".join(f"{line}\n" for line in byte_lines).encode(BYTE_FOR_BYTE)
        return cls(file, _unified_diff(file.name, file.text, code), content, becomes_utf8)

    def lines_with(self, sign: str) -> int:
        """How many are added (+) or removed (-)."""
        return sum(line.startswith(sign) for line in self.lines[2:])


def as_text(patch: bytes) -> str | None:
    """None where a clipboard, which holds text, cannot carry these bytes."""
    try:
        return None if b"\0" in patch else patch.decode()
    except UnicodeDecodeError:
        return None


def _unified_diff(name: str, before: str, after: str) -> list[str]:
    old, new = (re.findall(r".*\n|.+", text) for text in (before, after))
    if " " in name:  # without a tab after it, `patch` would cut the name at its first space
        name += "\t"
    lines = []
    for line in difflib.unified_diff(old, new, f"a/{name}", f"b/{name}"):
        lines += [line[:-1]] if line.endswith("\n") else [line, "\\ No newline at end of file"]
    return lines
