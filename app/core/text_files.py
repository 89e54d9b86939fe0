"""Text files, in whatever encoding people saved them."""

from pathlib import Path

import charset_normalizer

from .errors import InputError
from .files import read_bytes

ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]


def read_text(path: Path, limit_bytes: int) -> str:
    """Line ends come back as \\n."""
    content = read_bytes(path, limit_bytes)
    found = charset_normalizer.from_bytes(content, cp_isolation=ENCODINGS).best()
    if found is None:
        raise InputError(f"{path} is not a text file. Save it as UTF-8 text and try again.")
    return str(found).replace("\r\n", "\n").replace("\r", "\n")
