"""What a report is made of. All text in these is plain text, and the page escapes it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

_FORBIDDEN = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def well_formed(markup: str) -> str:
    """With a stand-in for each character that XML or HTML forbids, such as a vertical tab in a category."""
    return _FORBIDDEN.sub("\N{REPLACEMENT CHARACTER}", markup)


@dataclass(frozen=True)
class Text:
    text: str
    tone: Literal["plain", "note", "warning"] = "plain"


@dataclass(frozen=True)
class Table:
    """Numbers are formatted and aligned by the page; None shows as a dash."""

    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    caption: str = ""
    folded: bool = False


@dataclass(frozen=True)
class Series:
    """A `reference` is a grey dashed guide. `band` is the lower and upper values to shade."""

    label: str
    x: Sequence[float]
    y: Sequence[float]
    style: Literal["line", "points", "reference"] = "line"
    band: tuple[Sequence[float], Sequence[float]] | None = None


@dataclass(frozen=True)
class LinePlot:
    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    caption: str = ""
    log_x: bool = False
    from_zero: bool = False


@dataclass(frozen=True)
class BarPlot:
    """A group of bars for each category, one from each series. `intervals` has a series' (low, high)s."""

    title: str
    category_label: str
    value_label: str
    categories: Sequence[str]
    series: Mapping[str, Sequence[float]]
    caption: str = ""
    intervals: Mapping[str, Sequence[tuple[float, float]]] | None = None
    reference: float | None = None
    horizontal: bool = False


Block = Text | Table | LinePlot | BarPlot


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
