"""Images of text, drawn in Pillow's own font, so that every machine gets the same ones."""

import textwrap

import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont

PROSE = """\
The old harbour lies at the mouth of the river, where the water is deep enough for ships at any \
time of the day. For more than two hundred years it was the centre of life in the town. Most of \
the people who lived there worked on the boats, or in the shops and markets that depended on them.

When the railway arrived, at the end of the nineteenth century, everything began to change. It \
was now cheaper to send goods by land than by sea, and the number of ships fell from year to \
year. Many families moved to the city in search of work, and their houses stood empty.

Today the harbour is busy once again. Visitors come from all over the world to walk along the \
water, to eat in the restaurants and to learn about the history of the place. The local council \
has decided to build a new museum, which is expected to open in the spring of next year."""
CODE = '''\
def binary_search(items, target):
    """Return the index of target in a sorted list."""
    low = 0
    high = len(items) - 1
    while low <= high:
        middle = (low + high) // 2
        if items[middle] == target:
            return middle
        if items[middle] < target:
            low = middle + 1
        else:
            high = middle - 1
    return -1

def count_words(text):
    counts = {}
    for word in text.split():
        counts[word] = counts.get(word, 0) + 1
    return counts'''
NOTICE = """\
The file could not be saved because there is not enough space on the disk. Please delete some \
files that you no longer need, or choose a different location, and then try again. If the \
problem continues, please contact your system administrator for more information."""


def prose_page():
    return _drawn(_wrapped(PROSE, 56), (900, 1200), 30, "black", "white")


def code_screenshot():
    return _drawn(CODE, (1280, 720), 26, "gainsboro", "#1e1e1e")


def small_dialogue():
    return _drawn(_wrapped(NOTICE, 64), (560, 140), 16, "black", "whitesmoke")


def _wrapped(text, columns):
    return "\n\n".join(textwrap.fill(paragraph, columns) for paragraph in text.split("\n\n"))


def _drawn(text, size, points, ink, paper):
    image, font = PIL.Image.new("RGB", size, paper), PIL.ImageFont.load_default(points)
    PIL.ImageDraw.Draw(image).text((points, points), text, ink, font, spacing=points // 3)
    return image
