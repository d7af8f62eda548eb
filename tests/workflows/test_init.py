import re

import pytest

import lightning_ccf
from lightning_ccf.tasks import load_config
from tests.data.saved_logs import CLEAN, ROWS, as_text, save


def config_of(folder, text):
    return load_config(save(folder, text, "config.yaml"))


def test_the_config_is_the_preset_with_the_columns_written_out(tmp_path):
    file = save(tmp_path, as_text(ROWS, ";"))
    text = lightning_ccf.init(file, ["train.max_epochs=3"])
    keys = {f"data.{role}": str(at) for at, role in enumerate(["user", "item", "rating", "time"])}
    assert config_of(tmp_path, text) == load_config(
        "recommender", {"data.path": file, "train.max_epochs": 3, **keys}
    )
    assert "Ratings run from 1 to 4.5" in text


@pytest.mark.parametrize("keys", [[], ["data.target=rating"]])
def test_each_commented_setting_can_be_switched_on(tmp_path, keys):
    text = lightning_ccf.init(save(tmp_path, CLEAN), keys)
    settings = list(re.finditer(r"(?m)^ *(# )[a-z_.]+: ", text))
    tasks = {config_of(tmp_path, text[: found.start(1)] + text[found.end(1) :]).task for found in settings}
    assert len(settings) > 5
    assert tasks == {"forecaster" if keys else "recommender"}


def test_a_files_text_stays_text(tmp_path):
    file = save(tmp_path, 'no,"a: #b",event\n1,2,"x\nseed: 5"\n3,4,y\n', "odd: #name")
    config = config_of(tmp_path, lightning_ccf.init(file, {"data.user": "no", "data.item": "a: #b"}))
    assert (config.data.path, config.data.user, config.data.item, config.seed) == (
        str(file),
        "no",
        "a: #b",
        0,
    )


def test_out_is_written_once(lccf, tmp_path):
    file, out = save(tmp_path, CLEAN), tmp_path / "mine.yaml"
    assert lccf("init", file, "--out", out).status == 0
    assert out.read_text() == lccf("init", file).out
    assert lccf("init", file, "--out", out).status == 2
