"""The self-test's models at a size that takes seconds."""

from functools import partial

from app.experiments.selftest import runner
from app.experiments.selftest.shapes import REAL_SHAPES, Shapes


def _small(shape, **changes):
    sizes = {"width": 512, "feed_forward": 256, "heads": 4, "kv_heads": 2, "vocabulary": 1024}
    sizes["vocabulary"] += shape.vocabulary % 8
    return shape._replace(layers=2, **sizes | changes)


SMALL_SHAPES = Shapes(
    slices=tuple(_small(shape, experts=min(shape.experts, 16)) for shape in REAL_SHAPES.slices),
    target=_small(REAL_SHAPES.target),
    large_target=_small(REAL_SHAPES.large_target),
    draft=_small(REAL_SHAPES.draft),
)
ONE_SLICE = SMALL_SHAPES._replace(slices=SMALL_SHAPES.slices[:1])
quick_self_test = partial(runner.run_self_test, shapes=ONE_SLICE)
