"""The part of the report that a reviewer decides from: the split, and the model against the baselines."""

from collections.abc import Mapping
from typing import Any

from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.recommender.evaluation.breakdown import MODEL
from lightning_ccf.recommender.evaluation.config import LIST_LENGTH
from lightning_ccf.recommender.signals.config import MIXTURE, NETWORK
from lightning_ccf.recommender.signals.weighted import GROUP_NAMES
from lightning_ccf.report.blocks import BarPlot, Block, Table

Metrics = Mapping[str, Any]
_NDCG, _RECALL = f"ndcg@{LIST_LENGTH}", f"recall@{LIST_LENGTH}"
_SCORERS = {
    MODEL: "what this run serves",
    NETWORK: "the neural network alone",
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


def summary(config: RecommenderConfig, metrics: Metrics, split: str, goal: str) -> list[str]:
    details, own = metrics["details"][split], metrics[split][goal]
    network = f"{config.backbone.name} network"
    model = {MIXTURE: f"mixture of the {network} and counts", NETWORK: network}.get(
        details["ranker"], f"{details['ranker']} ranker"
    )
    others = {
        name: values[goal] for name, values in metrics["baselines"].items() if name != details["ranker"]
    }
    lines = [
        _protocol(details, split),
        f"On {metrics[f'{split}_rows']:,} {split} rows, the {model} reaches {goal} {own:.3f}.",
    ]
    if others:
        best = max(others, key=others.__getitem__)
        lead = details["leads"].get(best) if goal == _NDCG else None
        lines[-1] += f" The best baseline is {best} ({_SCORERS[best]}), with {others[best]:.3f}."
        if own <= others[best]:
            lines.append(f"The model does not win: it is no better than {best}, which is simpler.")
            lines[-1] += f" To serve that, set ranker.name={best}."
        elif lead is None:
            lines.append("The model is ahead of every baseline.")
        else:
            close = [name for name in others if details["leads"][name]["low"] <= 0]
            verdict = "is ahead of every baseline" if close else "beats every baseline"
            verdict = f"cannot be told apart from {best}" if best in close else verdict
            lines.append(
                f"The model {verdict}. Its lead over {best} is {lead['mean']:.3f} "
                f"(95% interval {lead['low']:.3f} to {lead['high']:.3f})."
                + (f" Against {' and '.join(close)}, its lead may be chance." if close else "")
            )
    if not details["exclude_seen"]:
        lines.append("Items that a user has had before are ranked too, since users may come back to them.")
    return lines


def _protocol(details: Metrics, split: str) -> str:
    how, events = details["split"], details["events"]
    if how["method"] == "update":
        return f"These are the earlier model's scores on the {events['test']:,} new events."
    sizes = ", ".join(f"{count:,} {name}" for name, count in events.items())
    if how["method"] == "time":
        dates = [
            f"{key.removesuffix('_from')} from {how[key][:16].replace('T', ' ')}"
            for key in how
            if key != "method"
        ]
        text = f"The log is split by time, with {' and '.join(dates)} UTC (events: {sizes})."
    else:
        way = "at random" if how["method"] == "random" else "by holding out each user's last likes"
        text = f"The log is split {way} (events: {sizes})."
    if split == "test" and details["trained_through"] == "validation":
        text += " Choices were made on the validation rows, which the model and the baselines then learned."
    return text


def against_baselines(metrics: Metrics, split: str, goal: str) -> list[Block]:
    found, leads = scorers(metrics, split), metrics["details"][split]["leads"]
    order = sorted(found, key=lambda name: -found[name][goal])
    rows = [
        (
            name,
            found[name][goal],
            *(leads.get(name, {}).get(key) for key in ("mean", "low", "high")),
            _SCORERS[name],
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
        Table(("Ranker", goal, "The model's lead", "At least", "At most", "What it is"), rows, caption),
    ]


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
            names = [name for name in next(iter(kinds.values()))[metric] if name != details["ranker"]]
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
        (name, *(round(weight, 3) + 0.0 for weight in weights), (_SCORERS | _TERMS)[name.partition(":")[0]])
        for name, weights in details["weights"].items()
    ]
    caption = "Each term's weight in the score, by the length of the history, as fitted on validation rows."
    return [Table(("Term", *GROUP_NAMES, "Meaning"), rows, caption, folded=True)]
