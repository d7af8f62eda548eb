"""A run gives its own answers or none, whatever happens to its folder, its input or its export."""

import resource
import shutil
import unicodedata

import pandas as pd
import pytest

import lightning_ccf
from lightning_ccf import InputError, LccfError
from lightning_ccf.runtime.local import LocalEngine
from tests.shops import SMALL, visits

LOG = visits(1500).assign(user=lambda log: log["user"] + "@example.org", item=lambda log: "thé" + log["item"])
USERS = sorted(set(LOG["user"]))[:40]


def trained(out, log=LOG, settings=()):
    return lightning_ccf.train("recommender", SMALL | dict(settings), data=log, out=out)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    trained(folder / "monday")
    day = LOG[:400].assign(time=pd.Timestamp("2025-04-21"), user=LOG["user"][400:800].to_numpy())
    lightning_ccf.update(folder / "monday", data=day, out=folder / "tuesday")
    return folder


@pytest.fixture(scope="module")
def lists(runs):
    monday, tuesday = (lightning_ccf.load(runs / day).recommend(USERS) for day in ("monday", "tuesday"))
    assert not monday.equals(tuesday)
    return monday


@pytest.fixture
def copy(runs, tmp_path):
    return shutil.copytree(runs / "monday", tmp_path / "copy")


@pytest.mark.parametrize("change", ["relinked", "replaced", "deleted"])
def test_a_loaded_model_keeps_to_its_own_run(change, runs, copy, lists, tmp_path):
    (link := tmp_path / "current").symlink_to(copy)
    model = lightning_ccf.load(link)
    if change == "relinked":
        link.unlink()
        link.symlink_to(runs / "tuesday")
    else:
        shutil.rmtree(copy)
    if change == "replaced":
        shutil.copytree(runs / "tuesday", copy)
    assert model.recommend(USERS).equals(lists)


def test_a_log_too_large_to_hold_is_not_mixed_with_another(runs, copy, monkeypatch):
    monkeypatch.setattr("lightning_ccf.data.log.prepared._HELD_BYTES", 0)
    model = lightning_ccf.load(copy)
    shutil.copytree(runs / "tuesday", copy, dirs_exist_ok=True)
    with pytest.raises(InputError, match="replaced after its run was loaded"):
        model.recommend(USERS)


def test_serving_needs_no_earlier_model(copy, lists):
    shutil.rmtree(copy / "model/before-test")
    assert lightning_ccf.load(copy).recommend(USERS).equals(lists)
    with pytest.raises(InputError, match="before-test"):
        lightning_ccf.evaluate(copy)


def test_a_moved_run_of_a_data_frame_gives_its_results(runs, tmp_path):
    scores = trained(tmp_path / "first", settings={"train.max_epochs": 1})
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    assert lightning_ccf.train(moved / "config.yaml", out=moved).equals(scores)
    assert trained(moved, settings={"train.max_epochs": 1}).equals(scores)


def test_an_updated_runs_config_trains_nothing(runs, tmp_path):
    shutil.copy(runs / "tuesday/config.yaml", tmp_path)
    for config in (runs / "tuesday/config.yaml", tmp_path / "config.yaml"):
        with pytest.raises(InputError, match=r"`lccf update` made.*the whole log"):
            lightning_ccf.train(config, out=tmp_path / "again")


def test_a_log_that_grows_while_it_is_read_is_refused(tmp_path, monkeypatch):
    LOG.to_csv(log := tmp_path / "log.csv", index=False)
    work = LocalEngine.map

    def with_a_writer(*arguments):
        with log.open("a") as stream:
            stream.write("late@example.org,thép1,2025-04-19 10:00:00\n")
        return work(*arguments)

    monkeypatch.setattr(LocalEngine, "map", with_a_writer)
    with pytest.raises(InputError, match="changed while it was read"):
        lightning_ccf.train("recommender", SMALL | {"data.path": log}, out=tmp_path / "run")
    monkeypatch.undo()
    lightning_ccf.train("recommender", SMALL | {"data.path": log}, out=tmp_path / "run")
    assert not lightning_ccf.load(tmp_path / "run").recommend(["late@example.org"])["fallback"].any()


def test_a_table_that_grows_while_it_is_read_is_refused(tmp_path, monkeypatch):
    (table := tmp_path / "table.csv").write_text("x,y\n" + "".join(f"{n % 7},{n % 11}\n" for n in range(200)))
    work = LocalEngine.map

    def with_a_writer(*arguments):
        table.write_text(table.read_text() + "1,2\n")
        return work(*arguments)

    monkeypatch.setattr(LocalEngine, "map", with_a_writer)
    with pytest.raises(InputError, match="changed while it was read"):
        lightning_ccf.prepare("forecaster", {"data.path": table}, out=tmp_path / "out")


@pytest.mark.parametrize("others", [[], ["notes.txt"]])
def test_an_export_is_whole_or_absent(others, copy, tmp_path):
    out, limits = tmp_path / "served", resource.getrlimit(resource.RLIMIT_FSIZE)
    for name in others:
        out.mkdir()
        (out / name).touch()
    lightning_ccf.export(copy, out=tmp_path / "whole", onnx=False)
    largest = max(file.stat().st_size for file in (tmp_path / "whole").rglob("*.parquet"))
    resource.setrlimit(resource.RLIMIT_FSIZE, (largest - 1, limits[1]))
    try:
        with pytest.raises(LccfError):
            lightning_ccf.export(copy, out=out, onnx=False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.name for file in out.glob("*")] == others
    lightning_ccf.export(copy, out=out, onnx=False)
    assert (out / "ranker.json").exists()


def test_no_user_is_named_unless_that_is_asked_for(runs, tmp_path):
    def naming(run):
        return [name for name in ("report.html", "metrics.json") if "@example" in (run / name).read_text()]

    pd.DataFrame({"user": USERS, "address": USERS}).to_csv(tmp_path / "groups.csv", index=False)
    trained(tmp_path / "grouped", settings={"data.user_groups": tmp_path / "groups.csv"})
    assert naming(tmp_path / "grouped") == naming(runs / "tuesday") == []
    trained(tmp_path / "named", settings={"evaluation.name_users": True})
    assert len(naming(tmp_path / "named")) == 2


def test_a_request_may_spell_accents_and_times_in_any_way(copy):
    model, items = lightning_ccf.load(copy), ["thép1", "thép2", "thép3"]
    times = pd.to_datetime(["2025-04-01", "2025-04-02", "2025-04-18"])
    expected = model.recommend(history=pd.DataFrame({"item": items, "time": times}))
    apart = [unicodedata.normalize("NFD", item) for item in items]
    for spelled in (times.strftime("%d %b %Y"), times.tz_localize("UTC").tz_convert("Asia/Tokyo")):
        assert model.recommend(history=pd.DataFrame({"item": apart, "time": spelled})).equals(expected)
    assert set(model.recommend(USERS, items=apart)["item"]) == set(items)
    with pytest.raises(InputError, match="'soon' cannot be read"):
        model.recommend(history=pd.DataFrame({"item": ["thép1"], "time": ["soon"]}))
