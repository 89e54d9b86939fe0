"""A text file's encoding and line ends: read from its bytes, and given back to an edit of it."""

import difflib
import re
from collections import Counter
from typing import cast

from ..protocol.provenance import Encoding, LineEnd, TextForm
from ..system.reading import LEGACY

BOM = "\ufeff"


def form_of(content: bytes) -> TextForm:
    """Of bytes that `decode_text` has taken."""
    from bs4.dammit import EncodingDetector  # slow to import

    body, marked = EncodingDetector.strip_byte_order_mark(content)
    encoding = marked or "utf-8"
    try:
        text = body.decode(encoding)
    except UnicodeDecodeError:
        encoding, text = LEGACY, body.decode(LEGACY, "replace")
    ends: list[LineEnd] = re.findall(r"\r\n|\r|\n", text)
    usual = Counter(ends).most_common(1)[0][0] if ends else "\n"
    others = tuple((line, end) for line, end in enumerate(ends) if end != usual)
    return TextForm(cast(Encoding, encoding), bool(marked), usual, others)


def written_like(text: str, original: str, form: TextForm) -> str:
    """`text` with the mark and the line ends of `original`. An added line gets the commonest."""
    *lines, last = text.split("\n")
    ends = [form.line_end] * len(lines)
    if others := dict(form.other_line_ends):
        matcher = difflib.SequenceMatcher(None, original.split("\n")[:-1], lines)
        for _, old_start, old_stop, new_start, new_stop in matcher.get_opcodes():
            for old, new in zip(
                range(old_start, old_stop), range(new_start, new_stop), strict=False
            ):
                ends[new] = others.get(old, form.line_end)
    mark = BOM if form.has_bom else ""
    return mark + "".join(line + end for line, end in zip(lines, ends, strict=True)) + last
