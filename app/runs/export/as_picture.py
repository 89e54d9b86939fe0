"""A reply's charts as PNG or SVG, drawn without Qt so that a server can export them."""

import io
import textwrap
import warnings

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...protocol.errors import InputError
from ..charts import CHARTS, Chart
from ..colours import LIGHT
from ..run import Run
from ..session import Session
from ..wording import run_figures, setup_facts

LAYOUT = [[0, 0, 0, 1, 1, 1], [2, 2, 3, 3, 4, 4]]  # by index into CHARTS
TITLE_CHARACTERS, CAPTION_CHARACTERS = 105, 160  # in a line
STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": LIGHT.faint,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "font.size": 9,
    "svg.fonttype": "none",
    "svg.hashsalt": "draftscope",  # the same run gives the same file
    "text.parse_math": False,
}
NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


def to_png(session: Session) -> bytes:
    return _picture(_last_reply(session), "png")


def to_svg(session: Session) -> bytes:
    return _picture(_last_reply(session), "svg")


def _last_reply(session: Session) -> Run:
    if not session.turns:
        raise InputError("This session has no reply to chart. Choose another session.")
    return session.turns[-1]


def _picture(run: Run, file_format: str) -> bytes:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):  # type: ignore[arg-type]
        figure = Figure(figsize=(11, 6), layout="constrained")
        for index, axes in figure.subplot_mosaic(LAYOUT).items():  # type: ignore[arg-type]
            _draw(axes, CHARTS[int(index)](run))
        facts = (f"{name}: {value}" for name, value in setup_facts(run).items())
        lines = (textwrap.fill(_printable(fact), CAPTION_CHARACTERS, max_lines=2) for fact in facts)
        figure.suptitle(textwrap.fill(run_figures(run), TITLE_CHARACTERS), fontweight="bold")
        figure.supxlabel("\n".join(lines), x=0.01, ha="left", fontsize=8, color=LIGHT.muted)
        content = io.BytesIO()
        figure.savefig(content, format=file_format, dpi=150, metadata=NO_METADATA)
    return content.getvalue()


def _printable(text: str) -> str:
    """XML has no way to write most control characters."""
    return "".join(filter(str.isprintable, text))


def _draw(axes: Axes, chart: Chart) -> None:
    axes.set(title=chart.title, xlabel=chart.x_label)
    for series in filter(lambda series: series.ys, chart.series):
        look = {"color": getattr(LIGHT, series.colour), "label": series.name}
        match series.kind:
            case "line":
                axes.plot(series.xs, series.ys, **look)
            case "level":
                axes.axhline(series.ys[0], linestyle="--", linewidth=1, **look)
            case "bars":
                axes.bar(series.xs, series.ys, **look)
            case "steps":
                axes.stairs(series.ys, series.xs, fill=True, **look)
    if chart.categories:
        axes.set_xticks(range(len(chart.categories)), chart.categories)
    axes.set_ylim(0, 1.2 * axes.get_ylim()[1])
    if axes.get_legend_handles_labels()[0]:
        axes.legend(frameon=False, ncols=2, loc="upper right", borderaxespad=0)
