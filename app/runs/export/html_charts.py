"""A reply's charts as small SVGs, which take their colours from the page's theme."""

from collections.abc import Callable
from itertools import pairwise

from markupsafe import Markup, escape

from ..charts import Chart, Series

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 320, 130, 34, 14, 8, 20
BAR_WIDTH = 0.7  # of the distance between bars

Scale = Callable[[float], float]


def chart_svg(chart: Chart) -> Markup:
    (first, last), top = chart.x_range, chart.top

    def x(value: float) -> float:
        return round(LEFT + (WIDTH - LEFT - RIGHT) * (value - first) / (last - first), 1)

    def y(value: float) -> float:
        return round(HEIGHT - BOTTOM - (HEIGHT - BOTTOM - TOP) * value / top, 1)

    parts = [_shape(series, x, y) for series in chart.series if series.ys]
    parts.append(f'<path class="axis" d="M{LEFT} {TOP}V{y(0)}H{WIDTH - RIGHT}"/>')
    for value, name in chart.x_ticks:
        parts.append(f'<text x="{x(value)}" y="{HEIGHT - 5}" text-anchor="middle">{name}</text>')
    for value, name in chart.y_ticks:
        parts.append(f'<text x="{LEFT - 5}" y="{y(value) + 4}" text-anchor="end">{name}</text>')
    opening = f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{escape(chart.title)}">'
    return Markup(f"{opening}{''.join(parts)}</svg>")


def _shape(series: Series, x: Scale, y: Scale) -> str:
    match series.kind:
        case "line":
            points = zip(series.xs, series.ys, strict=True)
            path = "M" + " ".join(f"{x(at)} {y(value)}" for at, value in points)
        case "level":
            path = f"M{LEFT} {y(series.ys[0])}H{WIDTH - RIGHT}"
        case "bars":
            path = "".join(
                f"M{x(at - BAR_WIDTH / 2)} {y(0)}V{y(value)}H{x(at + BAR_WIDTH / 2)}V{y(0)}z"
                for at, value in zip(series.xs, series.ys, strict=True)
            )
        case "steps":
            steps = zip(pairwise(series.xs), series.ys, strict=True)
            outline = "".join(f"V{y(value)}H{x(end)}" for (_, end), value in steps)
            path = f"M{x(series.xs[0])} {y(0)}{outline}V{y(0)}z"
    return f'<path class="{series.kind} ink-{series.colour}" d="{path}"/>'
