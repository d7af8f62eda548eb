"""The gate, the current model, and what a promoted folder keeps."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lightning_ccf
from lightning_ccf.core.storage import Location
from tests.flaky_s3 import flaky_s3
from tests.forecasters import TINY, mixed_table
from tests.nights import EARLY, LATE, QUICK, bytes_on_disk, item_table
from tests.shops import SMALL

_PLAIN = SMALL | QUICK | {"ranker.signals": False, "ranker.name": "popularity"}


def lists_of(run):
    return lightning_ccf.load(run).recommend(["h1", "h2"]).values.tolist()


def names_in(folder):
    return sorted(each.name for each in (folder / "models").iterdir())


@pytest.fixture
def folder(shop, tmp_path):
    lightning_ccf.promote(shop, to=tmp_path / "live")
    return tmp_path / "live"


@pytest.fixture
def refusal(lccf, folder):
    """Why a run is refused. The folder must stay as it was."""

    def promote(run, to=folder):
        before = (to / "current.json").read_bytes(), names_in(to)
        done = lccf("promote", run, "--to", to)
        assert (done.status, (to / "current.json").read_bytes(), names_in(to)) == (3, *before), done.err
        return done.err

    return promote


def test_the_folder_stands_for_its_run_and_outlives_it(shop, lccf, tmp_path):
    run, live = shutil.copytree(shop, tmp_path / "run"), tmp_path / "live"
    assert lccf("promote", run, "--to", live).out == f"{live}/models/000001\n"
    for file in (run / "model").glob("*.safetensors"):
        file.write_bytes(b"edited in place")
    shutil.rmtree(run)
    assert lists_of(live) == lists_of(shop)
    assert (
        lightning_ccf.evaluate(live).attrs["test"] == json.loads((shop / "metrics.json").read_text())["test"]
    )
    assert lccf("export", live, "--no-onnx", "--out", tmp_path / "export").status == 0
    assert lccf("recommend", live, "--all", "--out", live / "models/lists.csv").status == 2
    assert "data.item_features" in lccf("recommend", live, "--all", "--out", shop.parent / "priced.csv").err


def test_a_night_leaves_two_models_on_disk_and_the_same_command_again_changes_nothing(
    folder, updated, tmp_path
):
    for _ in range(2):
        lightning_ccf.update(folder, data=LATE, out=tmp_path / "night")
        lightning_ccf.promote(tmp_path / "night", to=folder)
    assert (lists_of(folder), names_in(folder)) == (lists_of(updated), ["000001", "000002"])
    model = sum(file.stat().st_size for file in (updated / "model").iterdir() if file.is_file())
    assert bytes_on_disk(*folder.glob("models/*/model")) < 2.2 * model


def test_an_older_run_needs_force_which_rolls_back(folder, shop, updated, refusal):
    lightning_ccf.promote(updated, to=folder)
    assert "so it lacks events" in refusal(folder / "models/000001")
    lightning_ccf.promote(folder / "models/000001", to=folder, force=True)
    assert (lists_of(folder), names_in(folder)) == (lists_of(shop), ["000002", "000003"])
    assert "as in a rollback" in refusal(updated)
    lightning_ccf.update(folder, data=LATE[:50], out=folder.parent / "mended")
    lightning_ccf.promote(folder.parent / "mended", to=folder)
    assert names_in(folder) == ["000003", "000004"]


def test_a_night_or_a_rollback_that_is_run_twice_keeps_the_way_back(folder, shop, updated, refusal, tmp_path):
    lightning_ccf.promote(updated, to=folder)
    lightning_ccf.update(folder, data=LATE[:50], out=tmp_path / "again")
    lightning_ccf.promote(tmp_path / "again", to=folder)
    assert names_in(folder) == ["000001", "000002"]
    for _ in range(2):
        lightning_ccf.promote(shop, to=folder, force=True)
    assert names_in(folder) == ["000002", "000004"]
    assert all("as in a rollback" in refusal(run) for run in (updated, tmp_path / "again"))


def test_an_update_that_brings_only_new_prices_is_a_night_like_any_other(folder, updated, tmp_path):
    lightning_ccf.promote(updated, to=folder)
    item_table().assign(price=1.0).to_csv(items := tmp_path / "items.csv", index=False)
    lightning_ccf.update(folder, {"data.item_features": items}, data=LATE[:50], out=tmp_path / "prices")
    lightning_ccf.promote(tmp_path / "prices", to=folder)
    assert names_in(folder) == ["000002", "000003"]
    assert len(lightning_ccf.load(folder).recommend("h1", where="price<=1", k=5)) == 5


def test_only_its_own_files_are_deleted(folder, shop, updated):
    mine = [folder / name for name in ("notes.txt", "models/000007/x", "models/000001/model/README")]
    for file in mine:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    for run in [updated, shop] * 2:
        lightning_ccf.promote(run, to=folder, force=True, keep=2)
    assert names_in(folder) == ["000001", "000007", "000009", "000010", "000011"]
    assert [file.read_text() for file in mine] == ["mine"] * 3
    assert [file.name for file in (folder / "models/000001").rglob("*")] == ["model", "README"]


def test_a_worse_run_is_refused_and_a_better_one_is_not(shop, refusal, tmp_path):
    lightning_ccf.train("recommender", _PLAIN, data=EARLY, out=tmp_path / "weak")
    message = refusal(tmp_path / "weak")
    scores = [
        json.loads((run / "metrics.json").read_text())["test"]["ndcg@10"] for run in (tmp_path / "weak", shop)
    ]
    own, current = map(
        float, (message.split(words)[1].split()[0].strip(".") for words in ("@10 is ", "model's "))
    )
    # The run's own scores are means over visits, and the gate's over users.
    assert "is worse beyond chance" in message and [own, current] == pytest.approx(scores, abs=0.03)
    for run in (tmp_path / "weak", shop):
        lightning_ccf.promote(run, to=tmp_path / "other")


def test_a_new_run_on_the_whole_log_replaces_an_updated_one(folder, updated, tmp_path, capsys):
    lightning_ccf.promote(updated, to=folder)
    lightning_ccf.train(
        updated.parent / "run/config.yaml",
        {"data.path": None},
        data=pd.concat([EARLY, LATE]),
        out=tmp_path / "new",
    )
    lightning_ccf.promote(tmp_path / "new", to=folder)
    assert "that neither model has learned" in capsys.readouterr().err
    assert lists_of(folder) == lists_of(tmp_path / "new")


@pytest.mark.parametrize(
    ("column", "words"), [("item", "0% of the items"), ("user", "0% of the latest users")]
)
def test_a_run_on_mangled_ids_has_little_in_common(column, words, refusal, tmp_path):
    mangled = EARLY.assign(**{column: EARLY[column].str.upper()})
    lightning_ccf.train("recommender", _PLAIN, data=mangled, out=tmp_path / "run")
    assert words in refusal(tmp_path / "run")


def test_a_run_on_a_broken_join_tells_of_another_past(refusal, tmp_path):
    shuffled = EARLY.assign(item=np.random.default_rng(0).permutation(EARLY["item"]))
    lightning_ccf.train("recommender", _PLAIN, data=shuffled, out=tmp_path / "run")
    kept = len(EARLY.merge(shuffled.drop_duplicates(["user", "item", "time"]), on=["user", "item", "time"]))
    assert f"100% of the latest users, its log has {kept / len(EARLY):.0%} of" in refusal(tmp_path / "run")


def test_a_run_that_failed_is_refused_with_its_own_reason(folder, refusal, lccf, tmp_path):
    with pytest.raises(lightning_ccf.InputError):
        lightning_ccf.update(folder, data=LATE.assign(item=LATE["item"].str.upper()), out=tmp_path / "night")
    assert "differ from the log's only in spelling" in refusal(tmp_path / "night")
    assert lccf("promote", tmp_path / "night", "--to", folder, "--force").status == 3
    assert lccf("promote", tmp_path / "nothing", "--to", folder).status == 2


def test_a_log_that_is_cut_short_or_cannot_be_scored_with_other_settings_is_refused(
    folder, updated, refusal, tmp_path
):
    lightning_ccf.promote(updated, to=folder)
    cut = EARLY[EARLY["user"] < "h5"]
    lightning_ccf.train(
        "recommender",
        _PLAIN | {"data.split": "random", "ranker.horizon": None},
        data=cut,
        out=tmp_path / "cut",
    )
    message = refusal(tmp_path / "cut")
    assert f"Its log has {len(cut):,} events" in message and "It ranks by other settings" in message


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (item_table()[:20], "has lost rows or columns"),
        (item_table().drop(columns="price"), "has lost rows or columns"),
        (item_table().assign(price=lambda items: items["price"].map("{} EUR".format)), "price no longer"),
    ],
    ids=["rows", "column", "numbers"],
)
def test_an_update_whose_item_table_has_lost_something_is_refused(folder, table, words, refusal, tmp_path):
    table.to_csv(tmp_path / "items.csv", index=False)
    lightning_ccf.update(
        folder, {"data.item_features": tmp_path / "items.csv"}, data=LATE, out=tmp_path / "night"
    )
    assert words in refusal(tmp_path / "night")


def test_a_damaged_run_is_refused(updated, refusal, tmp_path):
    file = shutil.copytree(updated, tmp_path / "run") / "model/signals.safetensors"
    file.write_bytes(file.read_bytes()[:-4] + b"\1\2\3\4")
    assert "signals.safetensors is damaged" in refusal(tmp_path / "run")


def test_a_run_is_no_place_to_promote_to(shop, updated, lccf):
    for place in (updated, shop, shop / "model/live", shop / "config.yaml"):
        assert "a folder of its own" in lccf("promote", shop, "--to", place).err


def test_after_a_kill_at_any_write_one_model_is_current_and_the_next_promotion_tidies_up(
    folder, shop, updated, monkeypatch, tmp_path
):
    lightning_ccf.promote(shop, to=folder, force=True)
    wanted = {Path(run, "model/weights.safetensors").read_bytes() for run in (shop, updated)}
    states = []

    def copied_after(method):
        def step(*arguments, **options):
            method(*arguments, **options)
            states.append(shutil.copytree(folder, tmp_path / f"state-{len(states)}"))

        return step

    with monkeypatch.context() as patch:
        for name in ("copy_to", "write_bytes", "delete"):
            patch.setattr(Location, name, copied_after(getattr(Location, name)))
        lightning_ccf.promote(updated, to=folder)
    found = []
    for state in states:
        model = lightning_ccf.load(state)
        found.append(Path(model.saved.folder.path, "weights.safetensors").read_bytes())
        assert not model.recommend("h1")["fallback"].any()
    assert set(found) == wanted
    for state in states[::5]:
        lightning_ccf.promote(updated, to=state, force=True)
        assert len(names_in(state)) == 2


def test_an_object_store_holds_the_folder(shop, updated, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with flaky_s3(copy_cap=1000) as store:
        for name, value in store.environment.items():
            monkeypatch.setenv(name, value)
        for run in (shop, updated):
            lightning_ccf.promote(run, to="s3://bucket/live", keep=0)
        assert lists_of("s3://bucket/live") == lists_of(updated)
        files = Location.of("s3://bucket/live/models").children(recursive=True)
        assert {file.address.split("/")[5] for file in files} == {"000002"}


def test_a_forecaster_is_judged_on_rows_that_neither_model_has_learned(refusal, lccf, tmp_path):
    table, live = mixed_table(1500), tmp_path / "forecasts"

    def trained(name, rows, settings=()):
        settings = TINY | {"forecaster.refit": name == "good", "data.ignore": "age"} | dict(settings)
        lightning_ccf.train("forecaster", settings, data=rows, out=tmp_path / name)
        return tmp_path / name

    lightning_ccf.promote(good := trained("good", table), to=live)
    assert "It is a forecaster, and the current model a recommender" in refusal(good)
    assert "is worse beyond chance" in refusal(trained("blind", table, {"data.ignore": "age,size"}), live)
    assert "little in common" in refusal(trained("cents", table.assign(y=100 * table["y"])), live)
    assert "may lack: age" in refusal(trained("wider", table, {"data.ignore": []}), live)
    for name, target in {"zeros": 0.0, "shuffled": table["y"][:900].to_numpy()}.items():
        lightning_ccf.update(live, data=mixed_table(900, seed=2).assign(y=target), out=tmp_path / name)
        assert "earlier rows" in refusal(tmp_path / name, live)
    lightning_ccf.update(live, data=mixed_table(200, seed=1), out=tmp_path / "next")
    assert lccf("audit", tmp_path / "next", "--fail-above", 0.0001).status == 3
    assert "Its audit failed" in refusal(tmp_path / "next", live)
    assert lccf("audit", tmp_path / "next").status == 0
    assert lccf("promote", tmp_path / "next", "--to", live).status == 0
    served, own = (lightning_ccf.forecast(run, input=table[:5]) for run in (live, tmp_path / "next"))
    assert np.array_equal(served["mean"], own["mean"])


def test_a_forecaster_is_still_judged_after_a_short_and_quiet_night(refusal, tmp_path):
    table, live = mixed_table(1500), tmp_path / "forecasts"
    quiet = mixed_table(3, seed=1).assign(y=[1.0, 1.0, 1.001])
    whole = pd.concat([table, quiet])
    wrong = whole["y"].to_numpy()[::-1]

    def trained(name, rows, settings=()):
        lightning_ccf.train("forecaster", TINY | dict(settings), data=rows, out=tmp_path / name)
        return tmp_path / name

    def updated(name, rows):
        lightning_ccf.update(live, data=rows, out=tmp_path / name)
        return tmp_path / name

    lightning_ccf.promote(trained("first", table), to=live)
    lightning_ccf.promote(updated("quiet", quiet), to=live)
    for run, words in {
        updated("spoiled", mixed_table(1503, seed=2).assign(y=wrong)): "earlier rows",
        trained("blind", whole, {"data.ignore": "size"}): "earlier rows",
        trained("misjoined", whole.assign(y=wrong)): "earlier rows",
        trained("cut", whole[:900]): "900 rows and the current one 1,503",
        trained("words", whole.assign(age=np.where(whole["age"] > 50, "old", "young"))): "column 'age'",
    }.items():
        assert words in refusal(run, live)
    sound = [updated("busy", mixed_table(100, seed=3)), trained("anew", whole, {"seed": 5})]
    for number, run in enumerate(sound):
        copy = shutil.copytree(live, tmp_path / f"copy-{number}")
        assert lightning_ccf.promote(run, to=copy).endswith("000003")


def test_a_far_larger_shop_sets_the_gates_scale_and_a_typo_does_not(tmp_path):
    table = pd.DataFrame({"shop": [*"abcd", "web"] * 200})
    table["y"] = np.where(table["shop"] == "web", 5000, 50) * np.random.default_rng(0).lognormal(
        0, 0.15, 1000
    )
    table.loc[3, "y"] = 1e9
    lightning_ccf.train("forecaster", TINY, data=table[:-50], out=tmp_path / "first")
    lightning_ccf.promote(tmp_path / "first", to=tmp_path / "live")
    lightning_ccf.update(tmp_path / "live", data=table[-50:], out=tmp_path / "next")
    lightning_ccf.promote(tmp_path / "next", to=tmp_path / "live")
    findings = json.loads((tmp_path / "live/current.json").read_text())["models"][0]["findings"]
    assert float(findings[0].split()[-1].strip(".")) == pytest.approx(table["y"][4:-50].std(), rel=0.02)
    # No row that the current network was trained on is scored.
    assert 100 < int(findings[1].split()[1]) < 0.2 * len(table)
