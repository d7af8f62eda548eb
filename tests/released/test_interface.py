"""A program or script written for the latest release keeps working, but for the breaks in the changelog."""

import json
import pkgutil
import re
from pathlib import Path

import pytest

from lightning_ccf.core.config_loading import preset_names
from lightning_ccf.tasks import load_config
from tests.manual import run_examples
from tests.released.interface import STORED, flags, signature_of

THEN = json.loads(STORED.read_text())
PAGES = sorted(Path(__file__).with_name("manual").iterdir())
# These train many models, and today's manual has the same examples.
SLOW = ("compare", "tuning", "tutorial-cluster", "tutorial-loans", "tutorial-shop")
CHANGELOG = (Path(__file__).parents[2] / "CHANGELOG.md").read_text()
BROKEN_CLASSES = next(line for line in CHANGELOG.splitlines() if "metric classes" in line)


def test_every_call_that_fitted_a_signature_still_does():
    for name, then in THEN["signatures"].items():
        if f"`{name.partition(':')[2].partition('.')[0]}`" in BROKEN_CLASSES:
            continue
        if then is None:
            assert pkgutil.resolve_name(name) is not None
            continue
        now = signature_of(name)
        by_position = [each[0] for each in then if each[1] == "POSITIONAL_OR_KEYWORD"]
        assert [each[0] for each in now if each[1] == "POSITIONAL_OR_KEYWORD"][
            : len(by_position)
        ] == by_position, name
        old, new = (
            {each[0]: each[2] for each in one if not each[1].startswith("VAR")} for one in (then, now)
        )
        assert old.keys() <= new.keys(), name
        assert all(new[key] == default for key, default in old.items() if default is not None), name
        assert all(default is not None for key, default in new.items() if key not in old), name


def test_every_command_takes_the_flags_that_it_took():
    now = flags()
    for verb, words in THEN["flags"].items():
        for word, old in words.items():
            new = now[verb][word]
            assert new["values"] == old["values"], f"{verb} {word}"
            assert new["required"] <= old["required"] and new["repeats"] >= old["repeats"], f"{verb} {word}"
            assert not new["choices"] or set(old["choices"]) <= set(new["choices"]), f"{verb} {word}"
        assert [word for word, new in now[verb].items() if new["required"] and word not in words] == []


def test_every_preset_and_every_choice_of_a_key_is_still_there():
    assert THEN["presets"].keys() <= set(preset_names())
    for name, choices in THEN["choices"].items():
        task, key = name.split()
        if f"| `{key}` |" in CHANGELOG:
            continue
        needed = {"forecaster.group": "a", "data.time": "t"} if task == "forecaster" else {}
        for choice in choices:
            load_config({"task": task}, needed | {key: choice})


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.exhaustive] * (page.stem in SLOW))
        for page in PAGES
    ],
)
def test_the_examples_of_its_manual_run(page, lccf, tmp_path, monkeypatch, request):
    if "LCCF_DATA_DIR" in page.read_text():
        request.getfixturevalue("data_dir")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    removed = "|".join(re.findall(r"^\| `([a-z_.]+)` \|", CHANGELOG, re.MULTILINE))
    upgraded = tmp_path / page.name
    upgraded.write_text(re.sub(rf" ({removed})=\S+", "", page.read_text()))
    run_examples(upgraded, lccf)
