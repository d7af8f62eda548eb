"""Sections to one HTML file that needs no network and runs no script."""

import base64
import math
from collections.abc import Sequence
from numbers import Integral, Real

import jinja2

from lightning_ccf.report.blocks import BarPlot, LinePlot, Section, well_formed


def render_page(title: str, summary: str | Sequence[str], sections: Sequence[Section]) -> str:
    """`summary` is the finding in plain words, a paragraph or several, and comes first."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lightning_ccf.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        cell=format_cell, image=_image_address, kind=lambda block: type(block).__name__
    )
    paragraphs = [summary] if isinstance(summary, str) else summary
    template = environment.get_template("page.html.jinja")
    return well_formed(template.render(title=title, summary=paragraphs, sections=sections))


def format_cell(value: object) -> str:
    if value is None or (isinstance(value, Real) and math.isnan(value)):
        return "\N{EN DASH}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{int(value):,}"
    if isinstance(value, Real):
        size = abs(float(value))
        return format(float(value), ",.1f" if size >= 100 else ".2e" if 0 < size < 5e-5 else ".4f")
    return str(value)


def _image_address(plot: LinePlot | BarPlot) -> str:
    from lightning_ccf.report.plots import to_svg

    return "data:image/svg+xml;base64," + base64.b64encode(to_svg(plot)).decode()
