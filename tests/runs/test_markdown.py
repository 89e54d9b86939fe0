from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest
from greenlet import getcurrent, greenlet
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Struct
from msgspec.structs import astuple

from app.runs.markdown.blocks import parse
from app.runs.markdown.tree import Formula, LineBreak, Paragraph, PipeTable, TextPiece
from app.runs.markdown.typesetting import typeset

MARKS = [
    "# ",
    "*",
    "**",
    "_",
    "~~",
    "`",
    "```",
    "\n",
    "\n\n",
    "- ",
    "1. ",
    "> ",
    "|",
    "-|-\n",
    "\t",
]
MARKS += [
    "    ",
    "a",
    " b",
    "🦊",
    "\r\n",
    "\0",
    "\\",
    "$",
    "$$",
    "\\(",
    "\\)",
    "\\[",
    "\\]",
    "[",
    "]",
]
MARKS += ["](http://x.y)", "![", "<", ">", "http://x.y", "&amp;", "<br>", "[x] ", "===", " ", "\\|"]


def pieces_in(node):
    if isinstance(node, TextPiece | Formula | LineBreak):
        yield node
    elif isinstance(node, list | Struct):
        for child in node if isinstance(node, list) else astuple(node):
            yield from pieces_in(child)


def outline(text, **options):
    """As in "plain <bold:strong> {formula} <http://address:label>"."""
    parts = []
    for piece in pieces_in(parse(text, **options)):
        match piece:
            case Formula():
                parts.append(
                    f"{{{{{piece.latex}}}}}" if piece.is_displayed else f"{{{piece.latex}}}"
                )
            case LineBreak():
                parts.append("\n")
            case _:
                look = " ".join(filter(None, [*piece.styles, piece.link]))
                parts.append(f"<{look}:{piece.text}>" if look else piece.text)
    return "".join(parts)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("_care_ __much__ ~~not~~", "<italic:care> <bold:much> <struck:not>"),
        ("***a** b* un*believ*able", "<bold italic:a><italic: b> un<italic:believ>able"),
        (r"\*a\* &amp; &#35; `` `x` ``", "*a* & # <code:`x`>"),
        ("[**a**](https://x.y/z_1_)", "<bold https://x.y/z_1_:a>"),
        ("(see https://x.y/_a_(b)).", "(see <https://x.y/_a_(b):https://x.y/_a_(b)>)."),
        ("www.x.org <a@x.org>", "<https://www.x.org:www.x.org> <mailto:a@x.org:a@x.org>"),
        ("[a][1]\n\n[1]: http://x.y", "<http://x.y:a><http://x.y:1>: <http://x.y:http://x.y>"),
        ("![cat](http://x.y/c.png)", "<image http://x.y/c.png:cat>"),
        ("[Use](#use) [](http://x.y)", "Use [](<http://x.y:http://x.y>)"),
        ("**3**x, **O**f, *2*3*4*", "<bold:3>x, <bold:O>f, <italic:2*3*4>"),
        ("__init__ __two words__ ___both___", "__init__ <bold:two words> <bold italic:both>"),
        ("**重要：**这是**“引用”**的", "<bold:重要：>这是<bold:“引用”>的"),
        ("So $$\nx\n$$\nand $$y$$", "So {{x}}and {{y}}"),
        (r"\begin{cases}a\\b\end{cases}", r"{{\begin{cases}a\\b\end{cases}}}"),
        (r"$a_1$, \(b*c*d\), $ e + f $, the $n$th", "{a_1}, {b*c*d}, {e + f}, the {n}th"),
        ("so $$a$$ and\n\\[\nb\n- c\n=\n\\]", "so {{a}} and{{b\n- c\n=}}"),
        (r"$5 or $x$, \$y\$, \[1\]", "$5 or {x}, $y$, [1]"),
        ("| $|x|$ | `a|b` | c\\|d<br>e |\n|-|-|-|", "{|x|}<code:a|b>c|d\ne"),
    ],
)
def test_markup_is_read(text, shown):
    assert outline(text) == shown


@pytest.mark.parametrize(
    "text",
    [
        "snake_case_name, 2*3*4, x**2 + y**2, __init__ and a.__len__()",
        "$5 and $10, $5-$10, 5 $ or 10 $, $HOME/$USER",
        "Price ($) and tax ($), from $$ to $$$",
        "$rows[$i] and $row->get($key)",
        "$5, or US$ 6",
        "[a](javascript:b) [c](file:///d) [e](f.md) <ftp://g>",
        "std::vector<std::string>, handlers[i](event), [](int x) {}, [&]() {}, ![]()",
        "<b>not</b> <script>x</script> a<br>b C:\\new",
        '{\n  "a": [1]\n}',
    ],
)
def test_what_only_looks_like_markup_stays(text):
    assert outline(text) == text


def test_lists_and_tables_keep_their_shape():
    tasks, numbered, table = parse("- [x] a\n- [ ] b\n- [y] c\n\n7) d\n\na|b|c\n-|:-:|-:\n1")
    assert [item.is_ticked for item in tasks.items] == [True, False, None]
    assert (tasks.is_ordered, numbered.items[0].number) == (False, "7)")
    assert table.alignments == ["left", "center", "right"]
    assert table.rows[1][1:] == [[], []]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("| In ($) | Out ($) |\n|-|-|\n| $$ | $ |", [["In ($)", "Out ($)"], ["$$", "$"]]),
        ("a | b\n-|-\n`x|y` | $|z|$", [["a", "b"], ["x|y", "$|z|$"]]),
        ("|a|b|\n|-|-|\n| 1 | 2 | 3 |\n|4|5||", [["a", "b"], ["1", "2 | 3"], ["4", "5"]]),
        ("1. Compare:\n|a|b|\n|-|-|\n|1|2|", [["a", "b"], ["1", "2"]]),
    ],
    ids=["dollars", "no outer pipes", "extra cells", "under an item"],
)
def test_a_table_as_models_write_it_loses_no_cell(text, rows):
    def written(cell):
        return "".join(text[piece.start : piece.end] for piece in cell)

    assert [list(map(written, row)) for row in parse(text)[-1].rows] == rows


def test_the_source_of_a_quoted_formula_lines_up_with_its_tokens():
    [formula] = pieces_in(parse("> $$\n> x\n> $$"))
    assert (formula.start, formula.source, formula.latex) == (2, "$$\n  x\n  $$", "x")


def test_a_formula_that_never_closes_leaves_the_blocks_after_it():
    text = "$$ is the price\n- a\n- b"
    assert [len(parse(text, unfinished=unfinished)) for unfinished in (False, True)] == [2, 1]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(MARKS), max_size=30), st.booleans())
def test_every_piece_is_where_it_says(marks, unfinished):
    text, position = "".join(marks), 100
    for piece in pieces_in(parse(text, 100, unfinished=unfinished)):
        assert position <= piece.start <= piece.end <= 100 + len(text)
        position, source = piece.start, text[piece.start - 100 : piece.end - 100]
        if isinstance(piece, TextPiece) and piece.is_verbatim and "pending" not in piece.styles:
            assert all(
                a == b or not b.isprintable() for a, b in zip(piece.text, source, strict=True)
            )
        elif isinstance(piece, Formula):
            assert source[0] + source[-1] in ("$$", "\\)", "\\]")
            assert len(piece.source) == len(source)


def test_half_written_markup_is_never_shown():
    text = (
        "## Title\n\nA **bold** and _slanted_ `name`, ~~gone~~, [label](https://x.y/z), $x^2$\n"
        "- [x] done\n\n$$\na + b\n$$\n\n"
        "| one | two |\n|---|:-:|\n| \\(y\\) | **z** |\n\n```py\ncode\n```\n"
    )
    for end in range(len(text)):
        pieces = pieces_in(parse(text[:end], unfinished=True))
        shown = "".join(piece.text for piece in pieces if isinstance(piece, TextPiece))
        assert not set(shown) & set("#*_`~[]()$|\\^-/"), text[:end]
    assert outline("A **bol", unfinished=True) == "A <bold:bol>"
    assert outline("这是**重", unfinished=True) == "这是<bold:重>"
    assert outline("It is $5 a", unfinished=True) == "It is $5 a"


@pytest.mark.parametrize(
    "start", [">" * 3000, "- " * 3000, "[" * 3000, "*a " * 3000, "$ \\(" * 3000]
)
def test_absurd_nesting_loses_no_text(start):
    assert outline(f"{start} end").endswith("end")


def test_an_absurdly_wide_table_stays_text():
    def table(columns):
        return parse("|a" * columns + "|\n" + "|-" * columns + "|\n" + "b\n" * 50)[0]

    assert isinstance(table(24), PipeTable)
    assert isinstance(table(500), Paragraph)


def test_a_formula_knows_its_baseline_and_its_style():
    letter, low = (typeset(latex, is_displayed=False) for latex in ("x", "x_y"))
    assert letter.depth < 0.1 < 0.3 < low.depth
    inline, displayed = (typeset(r"\sum_i^n \frac{a}{b}", is_displayed=d) for d in (False, True))
    assert displayed.height > 1.3 * inline.height


@pytest.mark.parametrize(
    ("latex", "same"),
    [
        (r"a \not= b", r"a \neq b"),
        (r"\text{if $x$ is \$5}", r"\text{if }x\text{ is \$5}"),
        (r"\frac{a}{b} \pmod n", r"\frac{a}{b} \quad(\text{mod}\;n)"),
        (r"\frac{a}{b} \lVert x \rVert", r"\frac{a}{b} \| x \|"),
    ],
)
def test_two_spellings_of_a_formula_are_as_large(latex, same):
    one, other = (typeset(spelling, is_displayed=True) for spelling in (latex, same))
    assert (one.width, one.height) == pytest.approx((other.width, other.height), abs=0.3)


def test_a_bracket_grows_only_if_it_is_told_to():
    def height(latex):
        return typeset(latex, is_displayed=True).height

    assert height(r"\sum_i^n \lfloor x \rfloor") == pytest.approx(height(r"\sum_i^n x"), abs=0.05)
    for bracket in (r"\{", r"\|", r"\lfloor", r"\langle"):
        assert height(rf"\Bigl{bracket} x") > 1.3 * height(f"{bracket} x")


def test_a_paused_formula_does_not_hold_up_another_thread():
    latex, caller = r"\frac{a}{b} + c", getcurrent()
    job = greenlet(lambda: typeset(latex, is_displayed=True, pause=caller.switch))
    drawn = job.switch()
    assert not job.dead
    pool = ThreadPoolExecutor(1)
    meanwhile = pool.submit(typeset, latex, is_displayed=True).result(timeout=60)
    pool.shutdown()
    while not job.dead:
        drawn = job.switch()
    assert drawn == meanwhile is not None


def test_a_formula_holds_nothing_but_shapes():
    latex = r"\color{url(http://x.y)}{\boxed{a}} \text{</mtext><script>b \& c</script>}"
    drawn = typeset(latex, is_displayed=True)
    assert {e.tag.partition("}")[2] for e in ElementTree.fromstring(drawn.svg).iter()} == {
        "svg",
        "path",
        "rect",
    }
    assert "x.y" not in drawn.svg
    assert drawn.width > 12  # the tags are drawn as letters


@pytest.mark.parametrize(
    "latex",
    [
        r"\unheardof{x}",
        r"\frac{a}{",
        r"\text{中}",
        "x+" * 1000,
        r"\left(a" * 30 + r"\right)" * 30,
        r"\newcommand{\a}{\a\a}\a",
        r"a\hspace{99999em}b",
    ],
    ids=range(7),
)
def test_a_formula_that_cannot_be_drawn_says_so(latex):
    assert typeset(latex, is_displayed=True) is None
