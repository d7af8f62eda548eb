import base64
import re
from xml.etree import ElementTree

import pytest

from lightning_ccf.report.blocks import BarPlot, LinePlot, Section, Series, Table, Text
from lightning_ccf.report.page import render_page

NASTY = "<script>$\\x$ & 用户"

pytestmark = pytest.mark.usefixtures("rendered_plots")


def plots_of(page):
    return [ElementTree.fromstring(base64.b64decode(data)) for data in re.findall(r'base64,([^"]+)"', page)]


def test_users_text_stays_text_everywhere():
    blocks = [
        Text(NASTY),
        Table([NASTY], [[NASTY]], NASTY),
        BarPlot(NASTY, "Group", "Error", [NASTY], {"a": [1.0]}),
        LinePlot("Lines", NASTY, "y", [Series("a", [1, 2], [1, 2])], NASTY),
    ]
    page = render_page(NASTY, NASTY, [Section(NASTY, blocks)])
    assert "<script" not in page
    assert [NASTY in "".join(plot.itertext()) for plot in plots_of(page)] == [True, True]


@pytest.mark.parametrize("character", ["\v", "\x00", "\x1b", "\uffff"])
def test_a_character_that_xml_forbids_leaves_pages_and_plots_well_formed(character):
    name = f"north{character}east"
    blocks = [Table([name], [[name]]), BarPlot(name, "Group", "Error", [name], {"a": [1.0]})]
    page = render_page(name, name, [Section(name, blocks)])
    [plot] = plots_of(page)
    assert character not in page
    assert "north\N{REPLACEMENT CHARACTER}east" in "".join(plot.itertext())


def test_a_runs_report_has_its_findings_and_needs_no_network(recommender_run):
    page = (recommender_run / "report.html").read_text()
    assert page.index("The best baseline is popularity") < page.index("<h2>")
    assert not re.search(r"""(src|href)="(?!data:)""", page)
    drawn = " ".join(text for plot in plots_of(page) for text in plot.itertext())
    for label in (
        "The network's own validation ndcg@10",
        "The network's loss",
        "Penalty",
        "Violations",
        "Edits selected",
        "popularity",
        "Epoch",
    ):
        assert label in drawn
