import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import lightning_ccf
from lightning_ccf import InputError
from lightning_ccf.core.sampler import ShardSampler
from lightning_ccf.core.storage import Location
from lightning_ccf.forecaster.network.feed import TableFeed
from lightning_ccf.forecaster.table import prepare, prepared
from lightning_ccf.forecaster.table.keys import keys_of
from lightning_ccf.forecaster.table.prepared import SPLITS, PreparedTable
from lightning_ccf.forecaster.table.profiling import describe_target
from tests.forecasters import mixed_table


def prepared_from(table, folder, *settings):
    data = {"data": table} if isinstance(table, pd.DataFrame) else {}
    path = [] if data else [f"data.path={table}"]
    return PreparedTable(
        Location.of(lightning_ccf.prepare("forecaster", [*path, *settings], out=folder, **data))
    )


def rows_of(table, split):
    stored = table.rows(split)
    return pa.concat_tables(map(stored.table, stored.parts)).to_pandas()


def test_columns_get_their_parts_and_scaling_comes_from_training_rows(tmp_path, capsys):
    table = mixed_table().assign(postcode=np.arange(1000) % 7, note="x")
    result = prepared_from(
        table, tmp_path, "data.hidden=sex", "data.ignore=note", "data.categorical=postcode"
    )
    columns = result.profile.columns
    assert (columns.target, columns.id, columns.features) == (
        "y",
        ("id",),
        ["size", "age", "town", "postcode"],
    )
    assert "data.id=id" in capsys.readouterr().err
    splits = {split: rows_of(result, split) for split in SPLITS}
    assert sorted(pd.concat(splits)["id"]) == list(table["id"])
    assert len(splits["test"]) == pytest.approx(200, abs=40)
    assert result.profile.numeric["size"].median == splits["train"]["size"].quantile(
        0.5, interpolation="lower"
    )
    assert [result.profile.numeric[name].gaps for name in ("size", "age")] == [False, True]


@pytest.mark.parametrize("dropped", [[], ["id"]])
def test_a_messy_shuffled_file_gives_the_same_data_as_a_clean_table(tmp_path, dropped):
    table = mixed_table(300).drop(columns=dropped).round(4)
    messy = table.sample(frac=1, random_state=0)
    messy.to_csv(tmp_path / "t.csv.gz", sep=";", decimal=",", na_rep="n/a", index=False, encoding="utf-16")
    clean, other = prepared_from(table, tmp_path / "a"), prepared_from(tmp_path / "t.csv.gz", tmp_path / "b")
    assert clean.profile == other.profile
    pd.testing.assert_frame_equal(rows_of(clean, "test"), rows_of(other, "test"))


def test_a_users_rows_stay_together_and_a_test_table_is_all_test(tmp_path):
    table = mixed_table().assign(person=np.arange(1000) // 5)
    table[800:].to_parquet(tmp_path / "test.parquet")
    result = prepared_from(
        table[:800], tmp_path / "p", "data.user=person", f"data.test_path={tmp_path}/test.parquet"
    )
    train, validation, test = (rows_of(result, split) for split in SPLITS)
    assert sorted(test["id"]) == list(table["id"][800:])
    assert len(train) + len(validation) == 800
    assert not set(train["person"]) & set(validation["person"])


def test_copies_of_a_row_are_split_apart_and_their_shared_draw_is_told(tmp_path, capsys):
    table = pd.DataFrame({"x": np.arange(2000) % 2, "y": np.arange(2000) % 3})
    test = rows_of(prepared_from(table, tmp_path), "test")
    assert test.groupby(["x", "y"]).size().between(40, 95).all()
    assert "100% of the rows have the same features" in capsys.readouterr().err


def test_a_sorted_table_in_many_shards_is_dealt_once_in_mixed_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(prepare, "_ROW_GROUP", 16)
    monkeypatch.setattr(prepared, "_SHARD_ROWS", 160)
    (tmp_path / "in").mkdir()
    for index, part in enumerate(np.array_split(np.arange(2000.0), 20)):
        pd.DataFrame({"x": part, "y": np.sqrt(1 + part)}).to_parquet(tmp_path / "in" / f"{index:02}.parquet")
    table = prepared_from(tmp_path / "in", tmp_path / "out", "data.legitimate=x")
    feed = TableFeed(table, 0)
    assert len(feed.shard_rows) > 5
    sampler = ShardSampler(feed.shard_rows, 128, feed.rows_per_fetch, 0, 2)

    def epoch(number):
        return [
            b
            for rank in (0, 1)
            for fetch in sampler.row_ranges(number, rank)
            for b in feed.train_batches(fetch)
        ]

    def by_target(batches):
        return pd.concat(pd.Series(batch["r"], batch["y"]) for batch in batches).sort_index()

    first, second = by_target(epoch(0)), by_target(epoch(1))
    assert first.index.is_unique
    assert len(first) == table.rows("train").count
    assert abs(first.corr(second)) < 0.1
    assert min(np.ptp(batch["numbers"]) for batch in epoch(0)) > 1
    shares = by_target(batch for rank in range(3) for batch in feed.validation_batches(rank, 3))
    pd.testing.assert_series_equal(shares, by_target(feed.validation_batches(0, 1)))
    assert len(shares) == table.rows("validation").count


@pytest.mark.parametrize(
    ("values", "step", "discrete"),
    [
        (lambda random: random.normal(size=500), None, False),
        (lambda random: np.maximum(random.normal(size=500), 0), None, False),
        (lambda random: random.random(500).round(2), 0.01, False),
        (lambda random: random.random(500).round(2) * 1000, 10, False),
        (lambda random: random.random(500).round(2).astype(np.float32), 0.01, False),
        (lambda random: random.integers(1, 11, 500) / 2, 0.5, True),
        (lambda random: random.poisson(random.lognormal(0, 2, 500)), 1, True),
    ],
)
def test_a_targets_rounding_is_found(values, step, discrete):
    target = describe_target(values(np.random.default_rng(0)).astype(float), "y", "auto")
    assert (target.step, target.discrete) == (step and pytest.approx(step), discrete)


def test_keys_never_change():
    keys = keys_of([pa.array(["007", None]), pa.array([0.1, None])])
    assert keys.tolist() == [11340997245074122475, 17713959535951128421]
    assert keys_of([pa.array([0.1, -0.0], pa.float32())]).tolist() == keys_of([pa.array([0.1, 0.0])]).tolist()


def cell(column, value):
    def change(table):
        table[column] = table[column].astype(object)
        table.loc[40, column] = value
        return table

    return change


@pytest.mark.parametrize(
    ("change", "settings", "words"),
    [
        (lambda table: table.assign(y=3), [], ["'y' is constant"]),
        (cell("y", "high"), [], ["target column 'y'", "'high' in row 42"]),
        (cell("y", np.inf), [], ["'y'", "row 42", "finite"]),
        (cell("size", "12x"), [], ["'size'", "row 42", "data.categorical"]),
        (cell("id", None), [], ["'id'", "row 42"]),
        (lambda table: table, ["data.target=town"], ["target column 'town'", "Ely", "yes and no"]),
        (lambda table: table.rename(columns={"y": "price"}), [], ["data.target=COLUMN", "price"]),
        (lambda table: table, ["data.hidden=gender"], ["data.hidden", "sex"]),
        (lambda table: table, ["data.hidden=y"], ["'y' is also in data.hidden"]),
        (lambda table: table, ["evaluation.groups=gender"], ["'gender'", "sex"]),
        (lambda table: table, ["data.target_kind=discrete"], ["not evenly spaced"]),
        (lambda table: table, ["forecaster.recalibration=global"], ["needs 50 validation rows"]),
        (lambda table: table, ["forecaster.a=0.3", "forecaster.worst_group=0.1"], ["both set the dial"]),
        (lambda table: table[["id", "y"]], [], ["No column is left"]),
        (lambda table: table[:6], [], ["Of 6 rows"]),
    ],
)
def test_bad_input_is_told_with_its_column_and_row(lccf, tmp_path, change, settings, words):
    change(mixed_table(100)).to_csv(tmp_path / "t.csv", index=False)
    result = lccf(
        "train", "forecaster", f"data.path={tmp_path / 't.csv'}", *settings, "--out", tmp_path / "run"
    )
    assert result.status == 2
    assert all(word in result.err for word in words), result.err


def test_lines_that_cannot_be_read_are_listed_and_too_many_stop_the_run(tmp_path):
    (tmp_path / "t.csv").write_text(mixed_table(100).to_csv(index=False) + "a,1,2,Ely,f,3,4,5\n")
    prepared_from(tmp_path / "t.csv", tmp_path / "a")
    assert pd.read_csv(next((tmp_path / "a" / "rejected").iterdir()))["line"].tolist() == [102]
    with pytest.raises(InputError, match="max_rejected_share"):
        prepared_from(tmp_path / "t.csv", tmp_path / "b", "data.max_rejected_share=0")


def test_a_damaged_file_is_told(tmp_path):
    table = prepared_from(mixed_table(100), tmp_path)
    file = next((tmp_path / "train").iterdir())
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(InputError, match="damaged"):
        rows_of(table, "train")
