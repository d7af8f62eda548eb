import json
import shutil

import pandas as pd
import pytest

import lightning_ccf
from lightning_ccf.core.storage import Location
from lightning_ccf.store.run_lock import locked
from tests.recommenders import TINY

FLAGS = [f"{key}={value}" for key, value in TINY.items()]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.fixture
def log(tmp_path):
    rows = [
        (f"{user:03d}", f"{(user * 7 + step) % 30:04d}", 1 + (user + step) % 5, step * 100 + user)
        for user in range(40)
        for step in range(12)
    ]
    pd.DataFrame(rows, columns=["user", "item", "rating", "time"]).to_csv(tmp_path / "log.csv", index=False)
    return tmp_path / "log.csv"


def test_a_run_folder_has_what_the_manual_promises(recommender_run):
    metrics = json.loads((recommender_run / "metrics.json").read_text())
    assert {"config.yaml", "report.html", "model", "checkpoints"} <= {
        path.name for path in recommender_run.iterdir()
    }
    assert list(metrics["stages"]) == ["base", "constrained"]
    assert (metrics["workers"], metrics["resumed_from_step"]) == (1, 0)
    assert metrics["test_rows"] > 0 < metrics["seconds"]
    assert [0 < wait["share"] < 1 for wait in metrics["data_wait"].values()] == [True] * len(
        metrics["stages"]
    )
    assert {"ndcg@10", "hit@1", "recall@10", "mrr@10", "coverage@10", "gini@10", "long_tail@10"} <= set(
        metrics["test"]
    )
    assert set(metrics["baselines"]["popularity"]) == set(metrics["test"]) - {"stability@10"}


def test_an_existing_run_is_never_overwritten(lccf, log, tmp_path):
    command = ["train", "recommender", f"data.path={log}", *FLAGS, "--out", tmp_path / "run"]
    first = lccf(*command)
    before = snapshot(tmp_path / "run")
    again, other_config = lccf(*command), lccf(*command, "backbone.dim=4")
    log.write_text(log.read_text() + "007,0001,5,99999\n")
    other_data = lccf(*command)
    assert (first.status, again.status, other_config.status, other_data.status) == (0, 0, 2, 2)
    assert "ndcg@10" in first.out
    assert again.out == first.out
    assert "backbone.dim: was 8, now 4" in other_config.err
    assert "data's content" in other_data.err
    assert snapshot(tmp_path / "run") == before


@pytest.mark.parametrize("verb", ["train", "prepare"])
def test_a_folder_with_other_files_is_refused(verb, lccf, log):
    outcome = lccf(verb, "recommender", f"data.path={log}", "--out", log.parent)
    assert outcome.status == 2
    assert "log.csv" in outcome.err
    assert list(snapshot(log.parent)) == [log]


def test_two_runs_on_one_folder_are_refused(lccf, log, tmp_path):
    with locked(Location.of(tmp_path / "run")):
        outcome = lccf("train", "recommender", f"data.path={log}", "--out", tmp_path / "run")
    assert outcome.status == 2
    assert "Another run" in outcome.err


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("train.epochs=3", "train.max_epochs"),
        ("data.path=missing.csv", "missing.csv"),
        ("data.item=product", "data.item"),
        ("data.path={empty}", "empty"),
        ("loss.name=pointwise", "data.positive_from"),
        ("data.positive_from=9", "positive_from"),
        ("backbone.name=no.such:Thing", "PYTHONPATH"),
        ("backbone.name=json:JSONDecoder", "not a backbone"),
    ],
)
def test_a_mistake_is_told_before_training_and_the_corrected_command_works(
    mistake, message, lccf, log, tmp_path
):
    (tmp_path / "empty.csv").touch()
    command = [
        "train",
        "recommender",
        f"data.path={log}",
        *FLAGS,
        "train.max_epochs=1",
        "--out",
        tmp_path / "run",
    ]
    outcome = lccf(*command, mistake.format(empty=tmp_path / "empty.csv"))
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err.split("Error: ")[1]
    assert not (tmp_path / "run/checkpoints").exists()
    if mistake.startswith("loss"):
        assert lccf(*command).status == 0


def test_prepared_data_is_reused_and_refuses_other_settings(lccf, prepared_log, tmp_path):
    outcome = lccf(
        "train", "recommender", f"data.path={prepared_log}", "data.split=random", "--out", tmp_path
    )
    assert outcome.status == 2
    assert "data.split: was 'time', now 'random'" in outcome.err


def test_evaluate_repeats_the_runs_figures_and_changes_nothing(lccf, recommender_run):
    before = snapshot(recommender_run)
    again, stored = (
        json.loads(lccf("evaluate", recommender_run, "--json").out),
        json.loads(before[recommender_run / "metrics.json"]),
    )
    assert [again[key] == stored[key] for key in ("validation", "test", "test_rows", "baselines")] == [
        True
    ] * 4
    assert snapshot(recommender_run) == before
    assert lccf("evaluate", recommender_run, "backbone.dim=4").status == 2


def test_evaluate_on_other_data_matches_items_by_id_and_counts_new_ones_as_misses(recommender_run, tmp_path):
    model = shutil.copytree(recommender_run / "model", tmp_path / "model")
    best = lightning_ccf.load(model).recommend(history=["i1", "i2"], k=1)["item"][0]
    rows = [
        (user, item, time, 5)
        for user, last in (("a", best), ("b", "unheard of"))
        for time, item in enumerate(["i1", "i2", last])
    ]
    pd.DataFrame(rows, columns=["user", "item", "time", "rating"]).to_csv(tmp_path / "other.csv", index=False)
    table = lightning_ccf.evaluate(
        model, {"data.path": tmp_path / "other.csv", "data.split": "leave_one_out"}
    )
    assert (table.attrs["test_rows"], table.loc["hit@1", "test"], table.loc["hit@10", "test"]) == (
        2,
        0.5,
        0.5,
    )


def test_a_log_without_a_test_share_is_reported_on_validation(log, tmp_path):
    table = lightning_ccf.train(
        "recommender", TINY | {"data.path": log, "data.test_share": 0}, out=tmp_path / "run"
    )
    assert table.attrs["test_rows"] == 0
    assert "validation rows" in (tmp_path / "run/report.html").read_text()


@pytest.mark.parametrize("key", ["data.test_path", "data.item_features"])
def test_a_file_cannot_be_added_to_prepared_data(
    key, lccf, simulated, prepared_log, recommender_run, tmp_path
):
    added = f"{key}={simulated[key]}"
    for outcome in (
        lccf("train", "recommender", f"data.path={prepared_log}", added, "--out", tmp_path),
        lccf("evaluate", recommender_run, added),
    ):
        assert (outcome.status, key in outcome.err) == (2, True)


def test_evaluate_keeps_the_split_that_the_model_was_trained_under(lccf, log, tmp_path):
    settings = TINY | {"data.path": log, "data.split": "random"}
    trained = lightning_ccf.train("recommender", settings, out=tmp_path / "run")
    # As in a comparison, whose seeds share the first one's split.
    manifest = tmp_path / "run/model/manifest.json"
    manifest.write_text(manifest.read_text().replace('"seed": 0', '"seed": 1'))
    (tmp_path / "groups.csv").write_text("user,kind\n000,a\n001,b\n")
    again = lightning_ccf.evaluate(tmp_path / "run", {"data.user_groups": tmp_path / "groups.csv"})
    assert again.loc["ndcg@10", "test"] == trained.loc["ndcg@10", "test"]
    for words, message in (
        (["data.test_share=0.4"], "trained on"),
        (["--out", tmp_path / "run"], "other files"),
    ):
        outcome = lccf("evaluate", tmp_path / "run", *words)
        assert (outcome.status, message in " ".join(outcome.err.split())) == (2, True)
