"""The part of the report that a reviewer decides from: the model against the baselines and its own parts."""

from collections.abc import Mapping
from typing import Any

from lightning_ccf.recommender.evaluation.breakdown import MODEL
from lightning_ccf.recommender.evaluation.config import LIST_LENGTH
from lightning_ccf.recommender.ranking.config import (
    AS_LOGGED,
    BOOSTING,
    COUNTS,
    FIRST_STAGE,
    LEARNED,
    LIKE_RATES,
    MIXTURE,
    NETWORK,
    PARTS,
)
from lightning_ccf.recommender.signals.weighted import GROUP_NAMES
from lightning_ccf.report.blocks import BarPlot, Block, Table

Metrics = Mapping[str, Any]
_NDCG, _RECALL = f"ndcg@{LIST_LENGTH}", f"recall@{LIST_LENGTH}"
SCORERS = {
    MODEL: "what this run serves",
    LEARNED: "the learned ranker",
    NETWORK: "the neural network alone",
    BOOSTING: "boosted trees on the ranker's candidates and features",
    LIKE_RATES: "the item's rate of likes, and the user's",
    "popularity": "the most liked items of all time",
    "trending": "the most liked items of late",
    "repeat": "the user's own items, by frequency and recency",
    "item_knn": "items liked by the same people as the user's",
    "ease": "a linear model from items to items",
}
_TERMS = {
    NETWORK: "the network's score",
    "popularity": "likes of all time",
    "new": "the item has no event yet",
    "age": "time since the item's first event",
    "trend": "recent likes; a higher number forgets faster",
    "segments": "liked by users with the same features",
    "had": "the user has liked it before",
    "had_often": "how often",
    "had_staple": "how much all users come back to the item",
    "had_among": "among how many other items",
    "had_lately": "how lately; a higher number forgets faster",
}


def scorers(metrics: Metrics, split: str) -> dict[str, Mapping[str, float]]:
    """Each scorer's metrics: the model's, the network's if it is only a part of that, and the baselines'."""
    alone = NETWORK in metrics and metrics["details"][split]["ranker"] != NETWORK
    return {MODEL: metrics[split], **({NETWORK: metrics[NETWORK]} if alone else {}), **metrics["baselines"]}


def against_baselines(metrics: Metrics, split: str, goal: str) -> list[Block]:
    found, leads = scorers(metrics, split), metrics["details"][split]["leads"]
    order = sorted(found, key=lambda name: -found[name][goal])
    rows = [
        (
            name,
            found[name][goal],
            *(leads.get(name, {}).get(key) for key in ("mean", "low", "high")),
            SCORERS[name],
        )
        for name in order
    ]
    caption = f"The lead is in {_NDCG}, on the same users, with its 95% interval over those users."
    return [
        BarPlot(
            f"{goal} on the {split} rows",
            "",
            f"{goal} (higher is better)",
            order,
            {goal: [found[name][goal] for name in order]},
            horizontal=True,
        ),
        Table(
            ("Ranker", goal, f"The model's lead in {_NDCG}", "At least", "At most", "What it is"),
            rows,
            caption,
        ),
    ]


def parts_table(metrics: Metrics, split: str) -> list[Block]:
    """What each part of the learned ranker adds to those before it."""
    if AS_LOGGED in metrics:
        return _parts_of_likes(metrics, split)
    if FIRST_STAGE not in metrics:
        return []
    leads, labels = (
        metrics["details"][split]["leads"],
        ("The first stage's order", "The ranker", "The network"),
    )
    names = [FIRST_STAGE, *([COUNTS] if COUNTS in metrics else []), MODEL]
    scores = [metrics[split if name == MODEL else name][_NDCG] for name in names]
    rows = [
        (
            label,
            score,
            None if before is None else score - before,
            *(leads.get(name, {}).get(key) for key in ("low", "high")),
        )
        for label, name, score, before in zip(labels, names, scores, [None, *scores], strict=False)
    ]
    caption = "The last row is what is served. The interval is that of its lead over the row, at 95%."
    return [Table(("With", _NDCG, "It adds", "The rest adds at least", "At most"), rows, caption)]


def _parts_of_likes(metrics: Metrics, split: str) -> list[Block]:
    has_network = COUNTS in metrics
    parts = {
        "Rates of likes": metrics["baselines"][LIKE_RATES],
        "The ranker": metrics[COUNTS if has_network else AS_LOGGED],
        **({"The network": metrics[AS_LOGGED]} if has_network else {}),
        "The correction for exposure": metrics[split],
    }
    shown = ("auc", _NDCG, "log_loss")
    rows = [(label, *(scores.get(name) for name in shown)) for label, scores in parts.items()]
    blend = metrics["details"][split]["learned"]["blend"]
    weights = ", ".join(f"{name} {weight:.2f}" for name, weight in blend.items())
    caption = f"The last row is what is served. The weights in its logit are: {weights}."
    return [Table(("With", *shown), rows, caption)]


def by_kind(details: Metrics) -> list[Block]:
    """Compare new with known users, and repeats with items that are new to the user."""
    plots: list[Block] = []
    for key, unit, metric, title, caption in (
        (
            "by_history",
            "users",
            _NDCG,
            "Known and new users",
            "A new user has no earlier event that the model knows.",
        ),
        (
            "by_repeat",
            "targets",
            _RECALL,
            "Repeats and new items",
            "Both kinds compete for the same ten places.",
        ),
    ):
        if len(kinds := details[key]) > 1:
            names = [
                name for name in next(iter(kinds.values()))[metric] if name not in (details["ranker"], *PARTS)
            ]
            series = {name: [each[metric][name] for each in kinds.values()] for name in names}
            labels = [f"{kind} ({each[unit]:,})" for kind, each in kinds.items()]
            plots.append(BarPlot(title, f"Kind ({unit})", metric, labels, series, caption))
    return plots


def example_lists(details: Metrics) -> list[Block]:
    rows = [
        (
            each["user"],
            "; ".join(each["latest"]),
            "; ".join(item + " ✓" * hit for item, hit in zip(each["list"], each["hits"], strict=True)),
        )
        for each in details["examples"]
    ]
    caption = "Users taken at random. A tick marks an item that the user went on to like."
    return (
        [Table(("User", "Latest events, newest first", "The top of the list"), rows, caption)] if rows else []
    )


def weights_table(details: Metrics) -> list[Block]:
    if details["ranker"] != MIXTURE:
        return []
    rows = [
        (name, *(round(weight, 3) + 0.0 for weight in weights), (SCORERS | _TERMS)[name.partition(":")[0]])
        for name, weights in details["weights"].items()
    ]
    caption = "Each term's weight in the score, by the length of the history, as fitted on validation rows."
    return [Table(("Term", *GROUP_NAMES, "Meaning"), rows, caption, folded=True)]
