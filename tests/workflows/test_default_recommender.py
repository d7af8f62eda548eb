"""The default recommender from a log to its lists, its export and its daily update, on one shared run."""

import json
import shutil

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
from scipy import stats

import lightning_ccf
from lightning_ccf.core.storage import Location
from lightning_ccf.recommender.saved.model import SavedRecommender
from lightning_ccf.recommender.serving.filters import AttributeFilter
from lightning_ccf.recommender.serving.request import Request
from tests.shops import AISLES, SMALL, shop_log, side_tables, train_shop

LOG = shop_log()
CUT = pd.Timestamp("2026-04-08")
OLD, NEW = LOG[LOG["time"] < CUT], LOG[LOG["time"] >= CUT]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train_shop(tmp_path_factory.mktemp("shop"), OLD)


@pytest.fixture(scope="module")
def metrics(run):
    return json.loads((run / "metrics.json").read_text())


@pytest.fixture(scope="module")
def recommender(run):
    return lightning_ccf.load(run)


def aisles_of(lists):
    return [
        AISLES[int(item[1:]) % 3] if item != "twin" else "dairy" for item in lists["item"] if item != "p89"
    ]


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_every_baseline_is_scored_and_the_ranker_leads(metrics):
    scores = {name: each["ndcg@10"] for name, each in metrics["baselines"].items()}
    assert list(scores) == ["popularity", "trending", "repeat", "item_knn", "ease"]
    assert scores["repeat"] > max(scores["trending"], scores["popularity"])
    assert metrics["test"]["ndcg@10"] > max(*scores.values(), metrics["network"]["ndcg@10"])


def test_the_intervals_are_paired_t_intervals_over_users(run, metrics):
    own, other = (
        pd.read_parquet(run / f"{where}per_user/test")["ndcg@10"] for where in ("", "baselines/ease/")
    )
    lead = metrics["details"]["test"]["leads"]["ease"]
    assert (lead["low"], lead["high"]) == pytest.approx(
        tuple(stats.ttest_rel(own, other).confidence_interval()), abs=1e-6
    )


def test_repeats_and_new_users_are_scored_apart(metrics):
    details = metrics["details"]["test"]
    start = pd.Timestamp(details["split"]["test_from"]).tz_localize(None)
    before, after = (
        set(zip(part["user"], part["item"], strict=True))
        for part in (OLD[OLD["time"] < start], OLD[OLD["time"] >= start])
    )
    assert {kind: each["targets"] for kind, each in details["by_repeat"].items()} == {
        "repeats": len(after & before),
        "new items": len(after - before),
    }
    assert (
        details["by_history"]["new users"]["users"] == len({u for u, _ in after} - {u for u, _ in before}) > 0
    )


def test_the_report_opens_with_the_dates_and_a_verdict_and_titles_stay_text(run, metrics):
    best = max(metrics["baselines"], key=lambda name: metrics["baselines"][name]["ndcg@10"])
    page = (run / "report.html").read_text()
    assert page.index(metrics["details"]["test"]["split"]["test_from"][:10]) < page.index(
        f"The best baseline is {best}"
    )
    assert "&lt;b&gt;Product&lt;/b&gt;" in page


def test_scores_read_nothing_of_the_future_and_baskets_have_no_order(run, metrics, tmp_path):
    start = pd.Timestamp(metrics["details"]["test"]["split"]["test_from"]).tz_localize(None)
    changed = OLD.sample(frac=1, random_state=0)
    future = changed["time"] >= start
    changed.loc[future, ["item", "rating", "channel"]] = ["p1", 1, "app"]
    other = train_shop(tmp_path, changed)
    for earlier in ("before-validation", "before-test"):
        first, second = (
            SavedRecommender.open(Location.of(each / "model" / earlier)).manifest for each in (run, other)
        )
        assert (first["checksums"], first["rankers"]) == (second["checksums"], second["rankers"])
    served = [
        lightning_ccf.recommend(each, ["ranker.name=popularity"], history=[], k=1) for each in (run, other)
    ]
    assert [each["item"].item() for each in served] == ["p89", "p1"]


def test_evaluate_scores_the_models_that_have_not_seen_the_rows(run, metrics):
    table = lightning_ccf.evaluate(run)
    for split in ("validation", "test"):
        assert table.loc["ndcg@10", split] == pytest.approx(metrics[split]["ndcg@10"])
    saved, events = SavedRecommender.open(Location.of(run / "model")), metrics["details"]["test"]["events"]
    counted = [
        each.catalogue.events.sum() for each in (saved.before("validation"), saved.before("test"), saved)
    ]
    assert counted == np.cumsum(list(events.values())).tolist()


def test_a_household_gets_its_usual_items(recommender):
    usual = OLD.loc[OLD["user"] == "h3", "item"].value_counts()
    assert set(usual.index[:3]) <= set(recommender.recommend("h3")["item"])


def test_each_baseline_is_served_as_it_was_scored(run, metrics):
    assert lightning_ccf.evaluate(run, ["ranker.name=ease"]).loc["ndcg@10", "test"] == pytest.approx(
        metrics["baselines"]["ease"]["ndcg@10"]
    )
    assert lightning_ccf.recommend(run, ["ranker.name=trending"], users="h3", k=1)["item"].item() == "p89"
    own = lightning_ccf.recommend(run, ["ranker.name=repeat"], users="h3", k=5)["item"]
    assert set(own) <= set(OLD.loc[OLD["user"] == "h3", "item"])


def test_filters_keep_the_order_of_the_whole_list(lccf, run, recommender, tmp_path):
    whole = recommender.recommend("h3", k=91)["item"]
    attributes = pd.read_csv(run.parent / "items.csv").set_index("item").loc[whole]
    for where, kept in [
        (["aisle!=Dairy", "tags=local"], (attributes["aisle"] != "dairy") & (attributes["tags"] != "fresh")),
        ({"brand": [1003, 1004]}, attributes["brand"].isin([1003, 1004])),
    ]:
        assert (
            recommender.recommend("h3", where=where, k=5)["item"].tolist()
            == attributes.index[kept][:5].tolist()
        )
    garden = attributes.index[attributes["aisle"] == "garden"]
    (tmp_path / "gone.txt").write_text(f"{garden[0]}\n{garden[2]}\n")
    filters = ["--where", "aisle=garden", "--exclude", tmp_path / "gone.txt", "-k", 2]
    assert lccf("recommend", run, "--all", *filters, "--out", tmp_path / "all.csv").status == 0
    assert pd.read_csv(tmp_path / "all.csv").query("user == 'h3'")["item"].tolist() == [garden[1], garden[3]]


def test_an_item_without_a_value_is_not_said_to_differ():
    attributes = pa.table({"adult": ["yes", "no", None, ""]})
    assert AttributeFilter(attributes)("adult!=yes").tolist() == [False, True, False, False]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--user", "h3", "--where", "colour=red"], "no column 'colour'"),
        (["--user", "h3", "--where", "aisle=toys"], "No item has aisle=toys"),
        (["--user", "h3", "--where", "brand=7"], "and 22 more"),
        (["--user", "h3", "--where", "aisle=dairy", "--where", "aisle=garden"], "No item meets all"),
        (["--user", "h3", "--where", "aisle"], "is no filter"),
        (["--feature", "age=3"], "no feature 'age'"),
        (["--similar", "nothing"], "does not know the item"),
        (["--user", "h1", "--user", "h2", "--history", "p1"], "one user"),
    ],
)
def test_a_bad_request_names_its_cause(lccf, run, arguments, cause):
    outcome = lccf("recommend", run, *arguments)
    assert (outcome.status, cause in outcome.err) == (2, True)


def test_features_serve_users_without_a_history(recommender):
    for number, aisle in enumerate(AISLES):
        assert set(aisles_of(recommender.recommend(features={"home": f"kind{number}"}, k=5))) == {aisle}
    by_id, by_features = recommender.recommend("stranger"), recommender.recommend(features={"home": "kind0"})
    assert by_id["item"].tolist() == by_features["item"].tolist()


def test_a_new_item_is_placed_by_its_look_alikes(recommender):
    similar = recommender.recommend(similar="twin", k=5)
    assert set(aisles_of(similar)) == {"dairy"}
    assert {"p0", "p30", "p60"} & set(similar["item"])

    def place(user):
        """Among the items that the user has not had."""
        had = OLD.loc[OLD["user"] == user, "item"]
        return recommender.recommend(user, k=91, exclude=had)["item"].tolist().index("twin")

    dairy, bakery = (np.median([place(f"h{n}") for n in range(first, 30, 3)]) for first in (0, 1))
    assert dairy < 20 < bakery


def test_an_open_basket_joins_the_history_and_is_not_recommended(recommender):
    basket = ["p1", "p4", recommender.recommend("h3", k=1)["item"].item()]
    earlier = OLD[OLD["user"] == "h3"].drop(columns="user")
    together = recommender.recommend("h3", history=basket, k=91).set_index("item")["score"]
    assert not set(basket) & set(together.index)
    backwards = recommender.recommend("h3", history=basket[::-1], k=91).set_index("item")["score"]
    pd.testing.assert_series_equal(backwards, together)
    alone = recommender.recommend("h3", k=91).set_index("item")["score"]
    garden, bakery = ([f"p{n}" for n in range(first, 89, 3)] for first in (8, 7))
    assert (together - alone)[bakery].mean() > (together - alone)[garden].mean()
    assert recommender.recommend(history=earlier, k=3)["item"].isin(earlier["item"]).all()


def exported_as(name, run, folder, onnx):
    """Export a copy of the run that serves `name`, and give h3's history with each event's row of items."""
    copy = shutil.copytree(run, folder / "run")
    manifest = json.loads((file := copy / "model/manifest.json").read_text())
    manifest["config"]["ranker"]["name"] = name
    file.write_text(json.dumps(manifest))
    lightning_ccf.export(copy, out=folder / "out", onnx=onnx)
    items = pd.read_parquet(folder / "out/items.parquet")
    history = OLD[OLD["user"] == "h3"].drop(columns="user").reset_index(drop=True)
    own = lightning_ccf.recommend(copy, history=history.sample(frac=1, random_state=0), k=91)
    history["place"] = pd.Index(items["item"]).get_indexer(history["item"])
    ranker = json.loads((folder / "out/ranker.json").read_text())
    return items, ranker, history.sort_values(["time", "place"]), own.set_index("item")["score"]


def test_the_exported_files_alone_repeat_the_networks_scores(run, tmp_path):
    items, ranker, history, own = exported_as("network", run, tmp_path, onnx=True)
    nanoseconds = history["time"].astype("datetime64[ns]").astype("int64").to_numpy()
    fields, gaps = ranker["fields"], np.diff(nanoseconds, prepend=0) / 1e9
    levels = {
        "rating": np.searchsorted(fields["rating"]["edges"], history["rating"]) + 1,
        "gap": np.searchsorted(fields["gap"]["edges"], gaps) + 1,
        "context:channel": history["channel"].map(fields["context:channel"]["categories"].index).to_numpy()
        + 1,
    }
    latest = slice(-ranker["max_history"], None)
    inputs = {name: each[None, latest] for name, each in levels.items()}
    inputs["vectors"] = np.stack(items["vector"])[None, history["place"].to_numpy()[latest]]
    (vectors,) = onnxruntime.InferenceSession(tmp_path / "out/fields.onnx").run(None, inputs)
    inputs = {"vectors": vectors, "signs": np.ones((1, 10), np.float32), "lengths": np.array([10])}
    ((state,),) = onnxruntime.InferenceSession(tmp_path / "out/encoder.onnx").run(None, inputs)
    scores = np.stack(items["vector"]) @ state + items["bias"]
    np.testing.assert_allclose(scores, own[items["item"]], atol=1e-3)


@pytest.mark.parametrize("name", ["item_knn", "ease"])
def test_the_exported_files_alone_repeat_a_baselines_scores(name, run, tmp_path):
    items, ranker, history, own = exported_as(name, run, tmp_path, onnx=False)
    places, table = history["place"].to_numpy(), pd.read_parquet(tmp_path / f"out/signals/{name}.parquet")
    if name == "ease":
        matrix = pd.DataFrame(np.stack(table["weights"]), table["item"], table["item"])
    else:
        matrix = table.pivot(index="item", columns="neighbour", values="weight")
    likes = np.zeros(len(items))
    likes[places] = 2 ** (-np.arange(len(places))[::-1] / (ranker["signals"][name]["memory"] or np.inf))
    likes *= np.log2(1 + np.bincount(places, minlength=len(items)))
    raw = likes @ matrix.reindex(index=items["item"], columns=items["item"]).fillna(0).to_numpy()
    term = np.sign(raw) * np.log1p(np.abs(raw) / (ranker["knee"] * raw.max()))
    group = np.searchsorted(ranker["group_starts"], len(history), side="right") - 1
    scores = np.stack(items["prior"])[:, group] + ranker["weights"][name][group] * term
    np.testing.assert_allclose(scores, own[items["item"]], atol=1e-3)


def test_an_update_scores_the_old_model_learns_the_new_events_and_counts_repeats_once(lccf, run, tmp_path):
    untouched = contents(run)
    launch = NEW.drop_duplicates("user").assign(item="launch")
    new = pd.concat([NEW, launch])
    pd.concat([OLD.tail(50), new, new.head(7)]).to_csv(tmp_path / "new.csv", index=False)
    assert lccf("update", run, "--data", tmp_path / "new.csv", "--out", tmp_path / "next").status == 0
    assert contents(run) == untouched
    manifest, metrics = (
        json.loads((tmp_path / "next" / n).read_text()) for n in ("prepared/manifest.json", "metrics.json")
    )
    assert (manifest["rows"], manifest["rejected"], metrics["test_rows"]) == (
        len(OLD) + len(new),
        {"given twice": 57},
        len(new),
    )
    lists = lightning_ccf.recommend(run, users=new["user"].unique()).groupby("user")["item"].agg(set)
    recalls = [len(lists[user] & set(items)) / items.nunique() for user, items in new.groupby("user")["item"]]
    assert metrics["test"]["recall@10"] == pytest.approx(np.mean(recalls))
    assert (
        "launch"
        in lightning_ccf.recommend(tmp_path / "next", ["ranker.name=trending"], users="h3")["item"].tolist()
    )
    with pytest.raises(lightning_ccf.InputError, match="only its newest events"):
        lightning_ccf.evaluate(tmp_path / "next", {"data.test_path": tmp_path / "new.csv"})
    again = lightning_ccf.update(tmp_path / "next", data=new, out=tmp_path / "again")
    assert again.attrs["test_rows"] == 0
    same = [lightning_ccf.recommend(tmp_path / name, users="h3") for name in ("next", "again")]
    pd.testing.assert_frame_equal(*same, atol=1e-3)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda log: log.drop(columns="time"), "has a time column"),
        (lambda log: log.drop(columns="channel"), "channel"),
        (lambda log: log.rename(columns={"user": "session_id"}), "set data.user=session_id"),
        (lambda log: log.assign(event_type="view"), "data.event=none"),
    ],
)
def test_an_update_with_other_columns_is_refused(change, cause, run, tmp_path):
    with pytest.raises(lightning_ccf.InputError, match=cause):
        lightning_ccf.update(run, data=change(NEW), out=tmp_path)


def test_a_run_without_catch_ups_is_updated_with_the_rows_that_it_held_out(tmp_path):
    old, new = (part.drop(columns="channel") for part in (OLD, NEW))
    prepared = lightning_ccf.prepare(
        "recommender", {"data.positive_from": 3}, data=old, out=tmp_path / "data"
    )
    settings = SMALL | {"train.catch_up_epochs": 0, "ranker.signals": False, "data.path": prepared}
    lightning_ccf.train("recommender", settings, out=tmp_path / "run")
    table = lightning_ccf.update(tmp_path / "run", data=new, out=tmp_path / "next")
    assert list(table.attrs["stages"]) == ["with-held-out", "with-new-events"]
    shutil.rmtree(tmp_path / "run")
    counts = lightning_ccf.load(tmp_path / "next").saved.catalogue.table.to_pandas()
    assert (counts["events"].sum(), counts["likes"].sum()) == (len(LOG), (LOG["rating"] >= 3).sum())


def test_an_update_knows_the_order_of_dates_and_puts_a_late_event_in_its_place(tmp_path):
    old = OLD.drop(columns="channel").assign(time=OLD["time"].dt.strftime("%d/%m/%Y %H:%M"))
    old["event"] = np.where(old["rating"] > 2, "buy", "view")
    settings = SMALL | {"data.positive_events": "buy", "ranker.signals": False, "train.max_epochs": 1}
    lightning_ccf.train("recommender", settings, data=old, out=tmp_path / "run")
    late = old.head(1).assign(user="h3", item="late", time="03/02/2026 10:00")
    lightning_ccf.update(tmp_path / "run", data=late, out=tmp_path / "next")
    recommender = lightning_ccf.load(tmp_path / "next")
    history = recommender.answer(Request(users="h3"))[0]
    assert (np.diff(history.times) >= 0).all()
    assert pd.Timestamp("2026-02-03 10:00").value in history.times
    given = pd.DataFrame({"item": ["p1", "p2"], "event": ["view", "buy"]})
    assert recommender.answer(Request(history=given))[0].liked.tolist() == [False, True]
    with pytest.raises(lightning_ccf.InputError, match="train a new run"):
        features = side_tables(tmp_path)["data.user_features"]
        lightning_ccf.update(
            tmp_path / "run", {"data.user_features": features}, data=late, out=tmp_path / "other"
        )
