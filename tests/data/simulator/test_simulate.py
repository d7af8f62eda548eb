import hashlib
import shlex

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from lightning_ccf import InputError, simulate
from lightning_ccf.core.storage import Location
from lightning_ccf.data.log.config import LogConfig
from lightning_ccf.data.log.prepare import prepare_log
from lightning_ccf.data.log.prepared import TEST, TRAIN, PreparedLog
from lightning_ccf.data.simulator import output
from lightning_ccf.data.simulator.truth import Truth
from lightning_ccf.runtime.local import LocalEngine
from tests.data.log.logs import files_of


@pytest.fixture(scope="module", params=["embedding", "rules"])
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    simulate(40_000, out=folder, logger=request.param)
    return folder


def with_truth(folder, part):
    """Each row with its true like-probability, and that of its item for the average user."""
    rows = pd.read_parquet(folder / part)
    (user, users), (item, items) = pd.factorize(rows.user), pd.factorize(rows.item)
    truth = Truth.open(folder / "truth").like_probabilities(pa.array(users), pa.array(items))
    relative = truth - truth.mean(1, keepdims=True) - truth.mean(0) + truth.mean()
    return rows.assign(truth=truth[user, item], personal_fit=relative[user, item], liked=rows.rating >= 4)


@pytest.mark.parametrize("part", ["log", "test"])
def test_the_truth_is_the_rate_of_likes(folder, part):
    rows = with_truth(folder, part)
    bins = rows.groupby(pd.qcut(rows.truth, 5))[["truth", "liked"]].mean()
    assert np.abs(bins.truth - bins.liked).max() < 0.03
    assert bins.truth.min() < 0.3 < 0.7 < bins.truth.max()


def test_the_log_is_confounded_and_the_test_slice_is_not(folder):
    log, test = with_truth(folder, "log"), with_truth(folder, "test")
    assert abs(test.personal_fit.mean()) < 0.005 < 0.015 < log.personal_fit.mean()
    head = log.item.value_counts().index[:50]
    assert log.item.isin(head).mean() > 0.3
    assert test.item.isin(head).mean() == pytest.approx(0.1, abs=0.015)
    assert not log.duplicated(["user", "item"]).any() and not test.duplicated(["user", "item"]).any()


def test_the_logger_reads_the_history(folder):
    log = with_truth(folder, "log").merge(pd.read_parquet(folder / "items.parquet"), on="item", how="left")
    before = log.groupby("user")[["genre", "liked"]].shift()
    same_genre = (log.genre == before.genre).groupby(before.liked).mean()
    assert same_genre[True] > 2 * same_genre[False]


def test_the_time_split_finds_users_on_both_sides(folder, tmp_path):
    config = LogConfig(path=str(folder / "log"), positive_from=4)
    prepare_log(config, 0, Location.of(tmp_path), LocalEngine())
    sequences = PreparedLog.open(Location.of(tmp_path)).sequences(0)
    train, test = (np.diff(sequences.only(sequences.split == split).offsets) for split in (TRAIN, TEST))
    assert np.mean((train > 0) & (test > 0)) > 0.85


@pytest.mark.parametrize(("rows", "users"), [(1, 1), (3001, 77), (900, 900), (900, 2)])
def test_sizes_are_exact_in_any_number_of_files(tmp_path, monkeypatch, rows, users):
    monkeypatch.setattr(output, "_ROWS_PER_FILE", 400)
    simulate(rows, out=tmp_path, users=users, items=30)
    log, groups = pd.read_parquet(tmp_path / "log"), pd.read_parquet(tmp_path / "users.parquet")
    assert (len(log), log.user.nunique(), len(pd.read_parquet(tmp_path / "test"))) == (
        rows,
        users,
        10 * users,
    )
    assert sorted(groups.user) == sorted(set(log.user))
    assert set(log.item) <= set(pd.read_parquet(tmp_path / "items.parquet").item)
    assert set(log.rating) <= {1, 2, 3, 4, 5}


def test_the_seed_decides_everything_and_the_format_nothing(tmp_path):
    for name, keys in {"a": {}, "b": {}, "seed": {"seed": 1}, "csv": {"format": "csv"}}.items():
        simulate(500, out=tmp_path / name, **keys)
    assert files_of(tmp_path / "a") == files_of(tmp_path / "b")
    assert files_of(tmp_path / "a" / "log") != files_of(tmp_path / "seed" / "log")
    as_text = pd.read_csv(tmp_path / "csv" / "log" / "part-00000.csv")
    assert as_text.values.tolist() == pd.read_parquet(tmp_path / "a" / "log").values.tolist()


def test_a_stored_truth_keeps_its_meaning():
    truth = Truth(Location.of("anywhere"), seed=0, users=100, items=100)
    expected = [[0.69511, 0.760563], [0.86386, 0.388791]]
    assert truth.like_probabilities(["u0", "u99"], ["i7", "i42"]) == pytest.approx(
        np.array(expected), abs=1e-5
    )


@pytest.mark.parametrize("user", ["u1000", "u01", "7", "", None, "u" + "9" * 30])
def test_the_truth_refuses_ids_of_another_log(folder, user):
    with pytest.raises(InputError, match=r"has no user.*data\.truth_path"):
        Truth.open(folder / "truth").like_probabilities(["u0", user], ["i0"])


def test_the_command_prints_settings_that_prepare(lccf, tmp_path):
    outcome = lccf("simulate", "--rows", 3000, "--out", tmp_path / "with space")
    settings = dict(word.removeprefix("data.").split("=") for word in shlex.split(outcome.out))
    prepare_log(LogConfig(**settings), 0, Location.of(tmp_path / "prepared"), LocalEngine())
    log = PreparedLog.open(Location.of(tmp_path / "prepared"))
    assert (log.manifest["rows"], log.featured_items, log.manifest["rejected"]) == (3750, 137, {})
    assert log.sequences(0).groups["group"].null_count == 0


def test_it_finishes_its_own_folder_and_overwrites_no_other(lccf, tmp_path):
    simulate(500, out=tmp_path)
    whole = files_of(tmp_path)
    (tmp_path / "truth" / "manifest.json").unlink()
    (tmp_path / "users.parquet").unlink()
    assert lccf("simulate", "--rows", 500, "--out", tmp_path).status == 0
    for out in (tmp_path, tmp_path / "log", tmp_path / "users.parquet"):
        outcome = lccf("simulate", "--rows", 600, "--out", out)
        assert (outcome.status, "already holds" in outcome.err) == (2, True)
    assert files_of(tmp_path) == whole


@pytest.mark.parametrize(
    "options",
    [("--rows", 0), ("--users", 501), ("--items", 3), ("--seed", -1), ("--mood", "nan"), ("--accidents", 2)],
)
def test_impossible_sizes_are_refused(lccf, tmp_path, options):
    outcome = lccf("simulate", "--rows", 500, *options, "--out", tmp_path / "out")
    assert (outcome.status, options[0][2:] in outcome.err, (tmp_path / "out").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("logger", "digest"), [("embedding", "9a6af130d77f2a2a"), ("rules", "9ba323d9d0376ff2")]
)
def test_strengths_of_zero_give_the_files_of_the_first_release(tmp_path, logger, digest):
    simulate(2000, out=tmp_path, logger=logger, format="csv", mood=0, selection=0, accidents=0)
    texts = (
        file.read_bytes()
        for file in sorted(tmp_path.rglob("*"))
        if file.suffix == ".csv" or file.name == "simulation.json"
    )
    assert hashlib.sha256(b"".join(texts)).hexdigest()[:16] == digest


def test_a_mood_bears_on_the_log_and_the_truth_averages_it_out(tmp_path):
    simulate(6000, out=tmp_path, users=400, items=100, mood=2, logger="mixed")
    test = with_truth(tmp_path, "test")
    bins = test.groupby(pd.qcut(test.truth, 4))[["truth", "liked"]].mean()
    assert np.abs(bins.truth - bins.liked).max() < 0.035
    log = with_truth(tmp_path, "log").merge(
        pd.read_parquet(tmp_path / "items.parquet"), on="item", how="left"
    )
    surprise = (log.liked - log.truth).groupby(log.genre == log.groupby("user").genre.shift()).mean()
    assert surprise[True] > surprise[False] + 0.1

    truth = Truth.open(tmp_path / "truth")
    alone, beside_others = (truth.like_probabilities(users, ["i3"])[-1] for users in (["u7"], ["u1", "u7"]))
    assert alone == pytest.approx(beside_others)


def test_selection_is_rating_with_a_chance_that_grows_with_the_stars(tmp_path):
    shares = []
    for selection in (0, 1):
        # Among first events the logger knows nothing yet, so only selection differs.
        simulate(20_000, out=tmp_path / str(selection), users=20_000, items=100, selection=selection)
        shares.append(np.bincount(pd.read_parquet(tmp_path / str(selection) / "log").rating)[1:])
    assert np.diff(np.log(shares[1] / shares[0])).mean() == pytest.approx(0.5, abs=0.12)


def test_accidents_are_likes_whatever_the_taste(tmp_path):
    simulate(8000, out=tmp_path, users=800, items=1000, accidents=0.3)
    log = with_truth(tmp_path, "log")
    unloved = log[log.truth < 0.2]
    assert unloved.liked.mean() > unloved.truth.mean() + 0.25
    assert not log.duplicated(["user", "item"]).any()
