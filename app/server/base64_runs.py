"""Sets a body's base64 aside while its JSON is checked and cleaned.

Those steps copy the body several times and hold the GIL, and an agent resends its screenshots at
every turn. Base64 has no quote, bracket or escape, so it has no bearing on them.
"""

import re
import secrets
import string
from itertools import groupby

ALPHABET = (string.ascii_letters + string.digits + "+/").encode()
BLOCK_BYTES = 2048  # only whole blocks are set aside, so the time depends on the length alone
KEPT_BYTES = len("u0000")  # a run may begin inside an escape


class Base64Runs:
    def __init__(self, content: bytes) -> None:
        """`rest` is the content with a short sign in the place of each run."""
        self._sign, self._runs = f"<{secrets.token_hex(8)}:".encode(), list[memoryview]()

        def is_base64(start: int) -> bool:
            return not content[start : start + BLOCK_BYTES].translate(None, ALPHABET)

        kept, view = list[bytes | memoryview](), memoryview(content)
        for is_run, blocks in groupby(range(0, len(content), BLOCK_BYTES), is_base64):
            starts = list(blocks)
            stretch = view[starts[0] : starts[-1] + BLOCK_BYTES]
            if is_run:
                kept += [stretch[:KEPT_BYTES], b"%b%d>" % (self._sign, len(self._runs))]
                self._runs.append(stretch[KEPT_BYTES:])
            else:
                kept.append(stretch)
        self.rest = b"".join(kept)

    def put_back(self, cleaned: bytes) -> bytes:
        pieces = re.split(self._sign + rb"(\d+)>", cleaned)
        pieces[1::2] = [self._runs[int(number)] for number in pieces[1::2]]
        return b"".join(pieces)
