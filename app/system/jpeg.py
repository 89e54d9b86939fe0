"""Takes the metadata out of a JPEG without decoding it, so that its pixels stay as they are."""

import re

MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")  # less those that have no segment
START, END = b"\xff\xd8", b"\xff\xd9"
START_OF_SCAN, COMMENT, APPLICATIONS = 0xDA, 0xFE, range(0xE0, 0xF0)
# These two say how the colours are coded. At these lengths they hold no thumbnail.
COLOUR_SEGMENTS = (b"\xff\xe0\x00\x10JFIF\0", b"\xff\xee\x00\x0eAdobe")
MAX_SEGMENTS = 1000  # a photo has a few dozen, and each scan is a pass over the whole image


def without_metadata(content: bytes) -> bytes:
    """Also without what follows the image: phones put a second one or a video there.

    Raises ValueError for a file that ends early.
    """
    kept, position = [START], len(START)
    for _ in range(MAX_SEGMENTS):
        if not (marker := MARKER.search(content, position)):
            break
        if marker[0] == END:
            return b"".join([*kept, END])
        start, code = marker.start(), marker[0][1]
        position = marker.end() + int.from_bytes(content[start + 2 : start + 4])
        if code == START_OF_SCAN and (following := MARKER.search(content, position)):
            position = following.start()
        is_metadata = code == COMMENT or code in APPLICATIONS
        if not is_metadata or content.startswith(COLOUR_SEGMENTS, start):
            kept.append(content[start:position])
    raise ValueError("the image has no end")
