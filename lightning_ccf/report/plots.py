"""Plots as SVG, in colours and marks that do not rely on colour vision."""

import io
import warnings
from itertools import cycle

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lightning_ccf.report.blocks import BarPlot, LinePlot, well_formed

# Okabe and Ito's palette.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000")
_MARKERS = "osD^vPX"
_GUIDE = {"color": "#666666", "linestyle": "--", "linewidth": 1.1}
_MOST_TICKS = 12
_LONGEST_LABEL = 40
_STYLE: dict = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "axes.axisbelow": True,
    "font.size": 9.5,
    "grid.color": "#E6E6E6",
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "lccf",
    "text.parse_math": False,
}


def to_svg(plot: LinePlot | BarPlot) -> bytes:
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        # The browser draws the text with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        bars = len(plot.categories) * len(plot.series) if isinstance(plot, BarPlot) and plot.horizontal else 0
        figure = Figure(figsize=(5.2, max(3.3, 1.2 + 0.22 * bars)), layout="constrained")
        axes = figure.subplots()
        axes.set_title(plot.title)
        if isinstance(plot, LinePlot):
            _draw_lines(axes, plot)
        else:
            _draw_bars(axes, plot)
        if len(plot.series) > 1:
            figure.legend(loc="outside lower center", ncols=min(3, len(plot.series)))
        svg = io.StringIO()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return well_formed(svg.getvalue()).encode()


def _draw_lines(axes: Axes, plot: LinePlot) -> None:
    looks = zip(cycle(_COLOURS), cycle(_MARKERS))
    for series in plot.series:
        if series.style == "reference":
            (line,) = axes.plot(series.x, series.y, label=series.label, **_GUIDE)  # type: ignore[arg-type]
        else:
            colour, marker = next(looks)
            joined = series.style == "line"
            (line,) = axes.plot(series.x, series.y, "-" if joined else marker, label=series.label)
            every = max(1, len(series.x) // _MOST_TICKS) if joined else 1
            line.set(color=colour, marker=marker, markersize=4 if joined else 6, markevery=every)
        if series.band:
            axes.fill_between(series.x, *series.band, color=line.get_color(), alpha=0.15, linewidth=0)
    axes.set(xlabel=plot.x_label, ylabel=plot.y_label)
    if plot.from_zero:
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    if plot.log_x:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(mpl.ticker.NullFormatter())
    elif all(isinstance(x, int) for series in plot.series for x in series.x):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid()


def _draw_bars(axes: Axes, plot: BarPlot) -> None:
    places = np.arange(len(plot.categories))
    width = 0.8 / max(1, len(plot.series))
    for index, (label, values) in enumerate(plot.series.items()):
        centres = places - 0.4 + width * (index + 0.5)
        look: dict = {
            "color": _COLOURS[index % len(_COLOURS)],
            "hatch": "///" * (index % 2),
            "edgecolor": "white",
        }
        (axes.barh if plot.horizontal else axes.bar)(centres, values, width, label=label, **look)
        if plot.intervals and label in plot.intervals:
            low, high = np.reshape(plot.intervals[label], (-1, 2)).T
            (axes.hlines if plot.horizontal else axes.vlines)(
                centres, low, high, color="black", linewidth=1.4
            )
    category_axis, value_axis = (axes.yaxis, axes.xaxis) if plot.horizontal else (axes.xaxis, axes.yaxis)
    every = 1 if plot.horizontal else -(-len(places) // _MOST_TICKS) or 1
    labels = [
        text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…" for text in plot.categories
    ]
    category_axis.set_ticks(places[::every], labels[::every])
    category_axis.set_label_text(plot.category_label)
    value_axis.set_label_text(plot.value_label)
    value_axis.grid()
    if plot.horizontal:
        axes.invert_yaxis()
    if plot.reference is not None:
        (axes.axvline if plot.horizontal else axes.axhline)(plot.reference, **_GUIDE)  # type: ignore[arg-type]
