"""A chart as an SVG image that a page can hold."""

import base64
import io

import numpy as np
from matplotlib import style
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from unpooled.report.parts import Chart

_STYLE = {
    "font.size": 9,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8b95a3",
    "axes.grid": True,
    "grid.color": "#e8ebef",
    "legend.frameon": False,
    "svg.hashsalt": "unpooled",  # the same chart gives the same bytes
}
# By a line's last word. Dashes tell the lines apart in grey print.
_PENS = {"alone": ("#c2690a", "--"), "holdout": ("#c2690a", "--"), "personal": ("#2a7a3b", ":")}


def image(chart: Chart) -> str:
    """As a data URL."""
    with style.context(["default", _STYLE]):
        figure = Figure(figsize=(4.4, 3.5 if chart.diagonal else 2.8), layout="constrained")
        axes = figure.add_subplot(xlabel=chart.x, ylabel=chart.y)
        for name, (x, y) in chart.lines.items():
            colour, dashes = _PENS.get(name.split()[-1], ("#1f5fbf", "-"))
            marker = "o" if np.size(x) < 20 else ""
            axes.plot(x, y, label=name, color=colour, linestyle=dashes, marker=marker, markersize=3)
        if chart.diagonal:
            start = axes.dataLim.x0
            axes.axline((start, start), slope=1, color="#8b95a3", linewidth=0.8, zorder=1)
        else:
            axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
        if len(chart.lines) > 1:
            axes.legend()
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
