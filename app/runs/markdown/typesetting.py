"""Typesets LaTeX as an SVG of outlines, which needs no font and refers to nothing else."""

import html
import re
import threading
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

EM = 20  # the SVG's units in one em
LONGEST_LATEX, LARGEST_EMS = 1500, 150
MOST_WORK = 6000  # layouts of an element, of about 0.15 ms each
ROWS = ("math", "mrow", "mtd", "msqrt", "menclose", "mpadded", "mphantom", "mfenced")
# A macro may expand without bound.
DEFINES_A_MACRO = re.compile(r"\\(?:[egx]?def|let|(?:re)?new[a-z]+|Declare[A-Za-z]+)(?![A-Za-z])")
# What latex2mathml lacks, in terms of what it has.
REWRITES = (
    (r"\\(begin|end)\{(?:aligned|align|gather|gathered)\*?\}", r"\\\1{align*}"),
    (r"\\(?:begin|end)\{equation\*?\}|\\label\{[^{}]*\}|\\no(?:number|tag)\b", ""),
    (r"\\bmod\b", r"\\;\\text{mod}\\;"),
    (r"\\pmod\s*(\{[^{}]*\}|\w)", r"\\quad(\\text{mod}\\;\1)"),
    (r"\\begin\{Vmatrix\}", r"\\left\\|\\begin{matrix}"),
    (r"\\end\{Vmatrix\}", r"\\end{matrix}\\right\\|"),
    (r"\\not\s*=", r"\\neq "),
    (r"\\mathrm\{([A-Za-z])\}", r"\\text{\1}"),
    (r"\\tag\{([^{}]*)\}", r"\\qquad\\text{(\1)}"),
)
TEXT = re.compile(r"\\text\{[^{}]*\}")
# latex2mathml's characters, and those that ziamath's font draws properly.
SYMBOLS = {"-": "−"}
ACCENTS = {"^": "\u0302", "~": "\u0303"}
FIXED_SIZE = "↑↓⟨⟩⌊⌋⌈⌉‖"  # unless after \left or \right; ziamath would stretch them to their row
SHAPES = ("path", "rect", "ellipse")
GEOMETRY = ("d", "x", "y", "width", "height", "rx", "ry", "cx", "cy", "stroke-width")

_one_at_a_time = threading.Lock()  # ziamath's font reads its file through one cursor
_pause: ContextVar[Callable[[], object] | None] = ContextVar("pause", default=None)


class Typeset(NamedTuple):
    """Sizes are in ems. In HTML, `vertical-align: -{depth}em` puts it on the text's baseline."""

    svg: str  # its ink is `currentColor`, and it holds nothing but shapes and numbers
    width: float
    height: float
    depth: float  # the part of the height that is below the baseline


@cache
def load_typesetter() -> None:
    """Takes about 0.2 s, which the first formula would otherwise."""
    import ziamath
    from ziamath.drawable import Glyph
    from ziamath.nodes import Mnode

    ziamath.config.svg2, ziamath.config.precision = False, 2  # Qt cannot draw SVG 2's symbols
    # ziamath has no way to work in steps, so its two innermost ones are given a pause.
    for owner, name in ((Mnode, "__init__"), (Glyph, "draw")):
        setattr(owner, name, _pausing(getattr(owner, name)))


def _pausing(method: Callable[..., object]) -> Callable[..., object]:
    def pausing(*arguments: object, **keywords: object) -> object:
        if pause := _pause.get():
            _one_at_a_time.release()  # the pause may be long, and falls within no read
            try:
                pause()
            finally:
                _one_at_a_time.acquire()
        return method(*arguments, **keywords)

    return pausing


def typeset(
    latex: str, *, is_displayed: bool, pause: Callable[[], object] | None = None
) -> Typeset | None:
    """None if it is malformed, too large, or has a command or a character that cannot be drawn.

    A formula takes from 2 ms to a second. `pause` is called every fraction of a millisecond, so
    that a greenlet can give way. Any thread may call this.
    """
    if len(latex) > LONGEST_LATEX or DEFINES_A_MACRO.search(latex):
        return None
    with _one_at_a_time:
        load_typesetter()
        import ziamath
        from latex2mathml.converter import convert_to_element

        _pause.set(pause)
        latex = TEXT.sub(_maths_out_of_text, latex)
        for pattern, replacement in REWRITES:
            latex = re.sub(pattern, replacement, latex)
        try:
            # As a tree, since the converter's own text would let a \text{} become markup.
            mathml = convert_to_element(latex, display="block" if is_displayed else "inline")
            mathml.attrib.pop("xmlns")
            _prepare(mathml)
            if _work(mathml) > MOST_WORK:
                return None
            formula = ziamath.Math(mathml, size=EM)
            characters = set("".join(mathml.itertext()))
            if not all(c.isspace() or formula.font.glyphindex(c) for c in characters):
                return None
            return _shapes_of(formula.svgxml())
        except Exception:  # both libraries raise all kinds of errors for malformed LaTeX
            return None


def _maths_out_of_text(text: re.Match[str]) -> str:
    """latex2mathml would draw the dollar signs of a formula within text."""
    return re.sub(r"(?<!\\)\$([^$]+)(?<!\\)\$", r"}\1\\text{", text[0]).replace(r"\text{}", "")


def _prepare(element: Element) -> None:
    from latex2mathml.symbols_parser import convert_symbol

    text = html.unescape(element.text or "")
    if "minsize" in element.attrib and text.startswith("\\") and (code := convert_symbol(text)):
        text = chr(int(code, 16))  # latex2mathml leaves the command after a \big
    if element.tag != "mtext" and re.match(r"\\.", text):
        raise ValueError(f"{text} is an unknown command")
    if element.tag == "mtext":
        text = re.sub(r"\\([&%$#_{}])", r"\1", text)
    elif element.tag == "mo" and text in ACCENTS:
        is_narrow_hat = text == "^" and element.get("stretchy") == "false"
        text = "ˆ" if is_narrow_hat else ACCENTS[text]
    elif text and text in FIXED_SIZE and not _is_sized(element):
        element.set("stretchy", "false")
    element.text = SYMBOLS.get(text, text) or None
    if element.tag == "mtable" and element.get("columnspacing", "").startswith("0em 2em"):
        element.set("columnspacing", "0em 0.3em")
    elif element.tag == "mtable":
        element.attrib.setdefault("columnspacing", "0.8em")
    for index, child in enumerate(element):
        _prepare(child)
        if child.tag == "mrow" and len(child) == 1 and child[0].tag != "mo" and not child.attrib:
            element[index] = child[0]  # a row of one only adds to the work


def _is_sized(delimiter: Element) -> bool:
    return delimiter.get("fence") == "true" or "minsize" in delimiter.attrib


def _work(element: Element) -> int:
    """ziamath lays out a row's content twice, so its time doubles with each level of rows."""
    return 1 + (2 if element.tag in ROWS else 1) * sum(map(_work, element))


def _shapes_of(drawn: Element) -> Typeset | None:
    """Copies the geometry alone. A colour is the model's own text, and might name an address."""
    left, top, width, height = map(float, drawn.attrib["viewBox"].split())
    if not (0 < width <= EM * LARGEST_EMS and 0 < height <= EM * LARGEST_EMS):
        return None
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", fill="currentColor")
    svg.set("viewBox", f"{left} {top} {width} {height}")
    for shape in drawn.iter():
        if shape.tag in SHAPES:
            copy = SubElement(svg, shape.tag, {k: v for k, v in shape.items() if k in GEOMETRY})
            if shape.get("stroke"):
                copy.attrib |= {"stroke": "currentColor", "fill": "none"}
    if not len(svg):
        return None
    return Typeset(tostring(svg, "unicode"), width / EM, height / EM, (top + height) / EM)
