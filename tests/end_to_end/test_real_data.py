"""The presets on the public data sets. docs/results.md has the figures; these are their floors."""

import pytest

import lightning_ccf

# The floors hold well before a preset's own early stop.
SHORT = {"train.max_epochs": 8, "train.catch_up_epochs": 0}
on_ray = [pytest.mark.cluster, pytest.mark.exhaustive]


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"constraint.name": "none"}, id="none"),
        *(
            pytest.param(
                {"constraint.name": name, "scaling.workers": workers}, id=f"{name}-{workers}", marks=on_ray
            )
            for name, workers in (
                ("none", 2),
                ("discrete", 1),
                ("discrete", 2),
                ("continuous", 1),
                ("continuous", 2),
            )
        ),
    ],
)
def test_movielens_100k(settings, data_dir, tmp_path):
    table = lightning_ccf.train("ml-100k", SHORT | settings, out=tmp_path)
    assert table.attrs["test_rows"] == 943
    assert table.loc["ndcg@10", "test"] >= 0.10


def test_movielens_100k_under_the_papers_protocol(data_dir, tmp_path):
    table = lightning_ccf.train("ml-100k-paper", SHORT | {"constraint.name": "none"}, out=tmp_path)
    assert table.loc["ndcg@10", "test"] >= 0.47


def test_ncr_learns_from_the_history(data_dir, tmp_path):
    settings = {"constraint.name": "none", "backbone.name": "ncr", "train.max_epochs": 7}
    settings |= {"ranker.signals": False}
    scores = lightning_ccf.train("ml-100k-paper", settings, out=tmp_path).attrs
    assert scores["test"]["ndcg@10"] > 1.2 * scores["baselines"]["popularity"]["ndcg@10"]


def test_coat(data_dir, tmp_path):
    table = lightning_ccf.train("coat", out=tmp_path)
    assert (table.attrs["test_rows"], table.attrs["details"]["test"]["users_without_likes"]) == (4640, 53)
    assert table.loc["auc", "test"] > table.loc["auc", "popularity"]


def test_movietweetings_needs_no_setting_and_keeps_leading_zeros(data_dir, tmp_path):
    settings = {
        "data.path": data_dir / "movietweetings/ratings.dat",
        "train.max_epochs": 1,
        "backbone.dim": 8,
        "constraint.name": "none",
        "ranker.ease_items": 300,
        "train.catch_up_epochs": 1,
    }
    lightning_ccf.train("recommender", settings, out=tmp_path)
    items = lightning_ccf.recommend(tmp_path, users=1, k=50)["item"]
    assert set(items.str.len()) == {7}
    assert items.str.startswith("0").any()
