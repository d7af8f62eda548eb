"""Another system repeats the lists from the exported files and a user's raw events, with none of our code."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import lightning_ccf
from lightning_ccf.recommender.serving.request import Request
from tests.recommender.ranker.logs import metrics_of, nanoseconds, ordered_log


class Export:
    def __init__(self, folder):
        self.folder, self.about = folder, json.loads((folder / "ranker.json").read_text())
        self.items = pd.read_parquet(folder / "items.parquet").set_index("item")
        self.ids = self.items.index
        self.signals = {file.stem: pd.read_parquet(file) for file in folder.glob("signals/*.parquet")}
        values = np.stack(self.items["features"])
        self.of_items = pd.DataFrame(values, self.ids, self.about["features"]["items"][: values.shape[1]])

    def run(self, file, **inputs):
        return onnxruntime.InferenceSession(self.folder / file).run(None, inputs)[0]

    def top(self, k, events, home=None, at=None):
        """`events` has `item`, `time`, `liked`, and the columns that event fields read."""
        events = events.assign(place=self.ids.get_indexer(events["item"]), time=nanoseconds(events["time"]))
        events = events.sort_values(["time", "place"]).reset_index(drop=True)
        user, pairs = self.features(events, home, max([at or self.about["now"], *events["time"]]))
        network, names, counts = self.network(events), self.about["features"], self.about["candidates"]
        ranked = self.ids.difference(events["item"]) if self.about["exclude_seen"] else self.ids
        sources = {"first_stage": pairs["first_stage"], "network": network}
        found = sorted(
            {item for name, each in sources.items() for item in each[ranked].nlargest(counts[name]).index}
        )
        scores = self.run(
            "ranker.onnx",
            users=np.tile(np.float32([user[name] for name in names["users"]]), (len(found), 1)),
            items=pairs.loc[found, names["items"]].to_numpy(np.float32),
            network=network[found].to_numpy(np.float32),
        )
        return pd.Series(scores, found).nlargest(k)

    def features(self, events, home, now):
        half_lives, times = self.about["half_lives"], np.unique(events["time"])
        events = events.assign(
            ago=now - events["time"],
            later_events=len(events) - np.searchsorted(events["time"], events["time"], side="right"),
            later_visits=len(times) - 1 - np.searchsorted(times, events["time"]),
        )
        likes = events[events["liked"]]
        own = likes.groupby("item")
        count, unit = own.size(), half_lives[-1]
        idle, tenure = (events["ago"].min(), events["ago"].max()) if len(events) else (0, 0)
        user = {
            "events": np.log1p(len(events)),
            "is_new": events.empty,
            "items": np.log1p(len(count)),
            "repeat_rate": (count - 1).sum() / (len(events) + 1),
            "visits": np.log1p(len(times)),
            "idle": np.log1p(idle / unit),
            "idle_seconds": np.log1p(idle / 1e9),
            "tenure": np.log1p(tenure / unit),
        }
        for name in ("popularity", "trend", "age"):
            user[f"mean_{name}"] = self.of_items.loc[count.index, name].sum() / (len(count) + 1)

        def decayed(column, half_life):
            return (2 ** (-likes[column] / half_life)).groupby(likes["item"]).sum()

        since, first = own["ago"].min() / unit, own["ago"].max() / unit
        cycle = (first - since) / (count - 1).clip(lower=1)
        had = {
            "had": count * 0 + 1,
            "had_often": np.log1p(count),
            **{f"had_lately:{n}": np.log1p(3 * decayed("ago", half_lives[2 * n + 1])) for n in range(3)},
            "had_per_visit": np.sqrt(count / (len(times) + 1)),
            "had_in_late_visits": np.log1p(decayed("later_visits", 5)),
            "visits_since": np.log1p(own["later_visits"].min()),
            "time_since": np.log1p(since),
            "cycle": np.log1p(cycle),
            "due": np.log1p(since / (cycle + 1)) * (cycle > 0),
        }
        pairs = self.of_items.join(pd.DataFrame(had).reindex(self.ids, fill_value=0))
        pairs["first_stage"] = self.items["prior"]
        if not self.about["exclude_seen"]:
            pairs["first_stage"] += 0.3 * pairs["had"] + np.sqrt(decayed("ago", half_lives[1])).reindex(
                self.ids, fill_value=0
            )
        weights = {"": np.log2(1 + count)}
        weights["_recent"] = weights[""] * 2 ** (-own["later_events"].min() / 5)
        self.add_neighbours(pairs, {k: w.reindex(self.ids, fill_value=0) for k, w in weights.items()}, home)
        tastes = pd.DataFrame(np.stack(self.signals["tastes"]["vector"]), self.signals["tastes"]["item"])
        own_taste = weights[""].reindex(tastes.index, fill_value=0) @ tastes
        cosines = (
            tastes @ own_taste / (np.linalg.norm(tastes, axis=1) + 1e-5) / (np.linalg.norm(own_taste) + 1e-5)
        )
        pairs["taste"] = cosines.reindex(self.ids, fill_value=0)
        if (new := self.signals.get("look_alikes")) is not None:
            pairs.loc[new["item"], "taste"] = pairs.loc[new["donor"], "taste"].to_numpy()
        return user, pairs

    def add_neighbours(self, pairs, weights, home):
        ease, knn = self.signals["ease"], self.signals["item_knn"]
        matrices = {
            "ease": pd.DataFrame(np.stack(ease["weights"]), ease["item"], ease["item"]),
            "item_knn": knn.pivot(index="item", columns="neighbour", values="weight"),
        }
        raw = {
            name + suffix: each @ matrix.reindex(index=self.ids, columns=self.ids).fillna(0)
            for name, matrix in matrices.items()
            for suffix, each in weights.items()
        }
        if "segments" in self.signals:
            raw["segments"] = pd.Series(0.0, self.ids)
            if home:
                level = self.about["signals"]["segments"]["columns"]["home"]["categories"].index(home) + 1
                lifts = (
                    self.signals["segments"].set_index(["column", "level"]).loc[("home", level), "weights"]
                )
                raw["segments"].iloc[: len(lifts)] = lifts
        for name, scores in raw.items():
            best = max(scores.max(), 1e-6)
            if (new := self.signals.get("look_alikes")) is not None:
                scores[new["item"]] = scores[new["donor"]].to_numpy() * new["share"].to_numpy()
            pairs[name], pairs[f"{name}_relative"] = np.arcsinh(10 * scores), (scores / best).clip(lower=-1)
            pairs["first_stage"] += self.about["first_stage"][name] * pairs[f"{name}_relative"]
        if "attributes" in self.signals:
            vectors = self.signals["attributes"].pivot(index="item", columns="attribute", values="weight")
            vectors = vectors.reindex(self.ids).fillna(0)
            for suffix, each in weights.items():
                pairs[f"likeness{suffix}"] = vectors @ (each @ vectors) / max(each.sum(), 1e-6)

    def network(self, events):
        if events.empty:
            return self.items["popularity"]
        length, vectors = self.about["max_history"], np.stack(self.items["vector"])

        def window(values, padding=0):
            latest = np.asarray(values)[-length:]
            return np.pad(latest, (0, length - len(latest)), constant_values=padding)[None]

        raw = {"gap": events["time"].diff() / 1e9, "rating": events.get("rating")}
        levels = {
            name: np.where(raw[name].isna(), 0, np.searchsorted(field["edges"], raw[name]) + 1)
            if "edges" in field
            else events[field["column"]].map(field["categories"].index) + 1
            for name, field in self.about["fields"].items()
        }
        levels = {name: window(each) for name, each in levels.items()}
        (state,) = self.run(
            "encoder.onnx",
            vectors=self.run("fields.onnx", vectors=vectors[window(events["place"])], **levels),
            signs=window(np.float32(2 * events["liked"] - 1), 1),
            lengths=np.array([min(length, len(events))]),
        )
        return vectors @ state + self.items["bias"]


def exported(run, folder):
    learned = metrics_of(run)["details"]["test"]["learned"]
    assert learned["is_trained"] and learned["serves_network"]
    lightning_ccf.export(run, out=folder)
    return Export(folder), lightning_ccf.load(run)


def assert_same(found, lists):
    assert found.index[:10].tolist() == lists["item"][:10].tolist()
    assert found[lists["item"]].to_numpy() == pytest.approx(lists["score"].to_numpy(), abs=1e-3)


@pytest.fixture(scope="module")
def shop(shop_run, tmp_path_factory):
    return exported(shop_run, tmp_path_factory.mktemp("export"))


@pytest.mark.parametrize(
    ("user", "home", "at"),
    [
        ("h3", "kind0", None),
        ("h4", "kind1", "2026-04-20"),
        ("h111", "kind0", None),
        ("h5b", None, None),
        ("stranger", "kind0", None),
    ],
)
def test_the_files_repeat_a_shops_lists(user, home, at, shop, shop_events):
    export, recommender = shop
    events = shop_events[shop_events["user"] == user].assign(liked=lambda rows: rows["rating"] >= 2)
    assert {"attributes", "segments", "look_alikes"} <= set(export.signals)
    # The whole catalogue is listed, so that the item without events is compared too.
    k = len(export.ids)
    found = export.top(k, events, home, at and pd.Timestamp(at).value)
    history, features = events.drop(columns="user"), home and {"home": home}
    assert_same(found, recommender.recommend(history=history, features=features, at=at, k=k))


def test_the_order_of_a_basket_changes_no_feature(shop, shop_events):
    _, recommender = shop
    events = shop_events[shop_events["user"] == "h3"].drop(columns="user")
    stored, _ = recommender.answer(Request("h3"))
    given, _ = recommender.answer(Request(history=events, features={"home": "kind0"}))
    assert (stored.items != given.items).any()
    features, items = recommender.rankers.served.features, np.arange(80)[None]
    np.testing.assert_allclose(*(features.of(each).with_items(items) for each in (stored, given)), atol=1e-5)


@pytest.mark.exhaustive
def test_the_files_repeat_lists_whose_candidates_are_a_part_of_the_catalogue(ordered_run, tmp_path):
    export, recommender = exported(ordered_run, tmp_path)
    assert export.about["exclude_seen"] and len(export.ids) > sum(export.about["candidates"].values())
    for user, events in ordered_log().query("user in ['c0', 'c1', 'c2']").groupby("user"):
        assert_same(export.top(10, events.assign(liked=True)), recommender.recommend(user))
