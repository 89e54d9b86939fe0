from itertools import combinations

import pytest
from PIL.ImageChops import difference
from PySide6.QtGui import QColor

from app.runs.colours import DARK, LIGHT
from app.ui.transcript.looks import LOOKS, TINTS, WASHES, Legend, look_of
from tests.support.made_up import made_up_run
from tests.support.transcripts import box_of, in_greyscale, show

ORIGINS = ("accepted", "corrected", "bonus", "plain")


def grey_pictures(transcript, text, **view):
    """The same word in the same place, with each origin in turn."""
    run, pictures = made_up_run(text), {}
    show(transcript, run, **view)
    for origin in ORIGINS:
        for token in run.tokens:
            token.origin = origin
        area = box_of(transcript, "word").adjusted(0, 0, 0, 5)
        pictures[origin] = in_greyscale(transcript, area)
    return pictures


@pytest.mark.parametrize("name", ["light", "dark"])
@pytest.mark.parametrize("text", ["word", "| word |\n|-|\n", "```\nword\n```"], ids=range(3))
def test_origins_differ_in_greyscale_and_stay_calm(transcript, theme, name, text):
    theme.choose(name)
    pictures = grey_pictures(transcript, text)
    for first, second in combinations(ORIGINS, 2):
        assert difference(pictures[first], pictures[second]).getextrema()[1] >= 8, (first, second)
    for origin in ORIGINS:  # a line or a box would be a row of strong pixels
        strong = difference(pictures[origin], pictures["plain"]).histogram()[32:]
        assert sum(strong) < 12


def test_a_formulas_tokens_are_coloured_in_a_strip_under_it(transcript):
    show(transcript, run := made_up_run("$a + b$"))
    [(_, formula)] = transcript.scene().formulas()
    strip, pictures = formula.translated(0, formula.height()).toRect(), set()
    for origin in ORIGINS:
        for token in run.tokens:
            token.origin = origin
        pictures.add(in_greyscale(transcript, strip).tobytes())
    assert len(pictures) == len(ORIGINS)


def test_the_token_views_mark_each_token_boldly(transcript):
    pictures = grey_pictures(transcript, "word", layout="tokens")
    for first, second in combinations(ORIGINS, 2):
        assert sum(difference(pictures[first], pictures[second]).histogram()[32:]) > 5


def test_reading_has_no_colours(transcript):
    pictures = grey_pictures(transcript, "word", layout="reading")
    assert all(picture == pictures["plain"] for picture in pictures.values())


def test_the_legend_follows_the_view(qtbot, theme):
    qtbot.addWidget(legend := Legend(theme))
    pictures = []
    for is_formatted in (True, False):
        legend.show_run(run := made_up_run(), "origin", is_formatted=is_formatted)
        pictures.append(legend.grab().toImage())
    assert pictures[0] != pictures[1]
    assert legend.entries[0] == f"Accepted {run.stats.accepted}"


def test_colouring_by_drafter_credits_only_accepted_guesses():
    run = made_up_run()
    names = [look_of(run, index, "drafter").name for index in range(5)]
    assert names == ["Target", "Draft model", "Lookup", "Draft model", "Target"]


@pytest.mark.parametrize("colours", [LIGHT, DARK])
@pytest.mark.parametrize("looks", LOOKS.values(), ids=LOOKS)
def test_looks_are_legible_and_differ_without_colour(colours, looks):
    def luminance(colour):
        channels = QColor(colour).getRgbF()
        linear = [((c + 0.055) / 1.055) ** 2.4 if c > 0.04045 else c / 12.92 for c in channels]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05

    coloured = [look for look in looks.values() if look.colour]
    for look in coloured:
        for ink in (colours.text, colours.keyword, colours.literal):
            back = colours.tint(getattr(colours, look.colour, look.colour), max(TINTS))
            dark, light = sorted(map(luminance, (back, ink)))
            assert light / dark >= 4.5
    shapes = [WASHES[look.cue] for look in coloured]
    assert len({look.cue for look in looks.values()}) == len(looks)
    assert len({(bool(shape.strength), *shape[1:]) for shape in shapes}) == len(coloured)
