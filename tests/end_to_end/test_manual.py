"""The README and the manual: their examples run, and their commands, keys and links exist."""

import re
import runpy
from pathlib import Path

import click
import pytest

from lightning_ccf.cli.main import lccf as commands
from lightning_ccf.core.config_loading import dotted_keys
from lightning_ccf.tasks import CONFIGS
from tests.manual import blocks_of, command_lines, run_examples

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
KEYS = {key for task in CONFIGS.names for key in dotted_keys(CONFIGS.load(task))}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks_of(p, "bash", "python")], ids=lambda page: page.name
)
def test_the_examples_run(page, lccf, tmp_path, monkeypatch, rendered_plots, request):
    if any("LCCF_DATA_DIR" in text for _, text in blocks_of(page, "python")):
        request.getfixturevalue("data_dir")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    run_examples(page, lccf)


@each_page
def test_commands_that_are_not_run_are_well_formed(page):
    targets = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for program, verb, *arguments in (
        line for _, text in blocks_of(page, "console") for line in command_lines(text)
    ):
        if program == "make":
            assert verb in targets
        else:
            arguments = arguments[: arguments.index(">")] if ">" in arguments else arguments
            arguments = arguments[: arguments.index("|")] if "|" in arguments else arguments
            assert isinstance(commands.commands[verb].make_context(verb, arguments), click.Context)


@pytest.mark.parametrize("page", [p for p in PAGES if p.name != "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_key_that_is_named_exists(page):
    sections = "|".join({key.partition(".")[0] for key in KEYS if "." in key})
    named = set(re.findall(rf"(?<![\w./])(?:{sections})\.[a-z_]+(?=[`=])", page.read_text()))
    assert {
        name
        for name in named - KEYS
        if not name.endswith((".py", ".yaml", ".csv", ".parquet", ".md", ".json", ".onnx", ".safetensors"))
    } == set()


@each_page
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_the_config_reference_is_current():
    generated = runpy.run_path(str(ROOT / "docs/config_reference.py"))["reference"]()
    assert (ROOT / "docs/config.md").read_text() == generated, "run `make docs`"
