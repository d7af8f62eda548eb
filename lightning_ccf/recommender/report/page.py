"""A recommender run's report."""

from collections.abc import Mapping, Sequence
from typing import Any

from lightning_ccf.core.task import Curves
from lightning_ccf.recommender.ccf.report import auto_sections
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.recommender.evaluation.breakdown import MODEL
from lightning_ccf.recommender.evaluation.causal_measures import MEANINGS
from lightning_ccf.recommender.evaluation.config import LIST_LENGTH
from lightning_ccf.recommender.ranking.config import NEXT
from lightning_ccf.recommender.report import comparisons, exposure
from lightning_ccf.recommender.report.verdict import goal_of, verdict
from lightning_ccf.report.blocks import BarPlot, Block, LinePlot, Section, Series, Table, Text
from lightning_ccf.report.curves import learning_curves, settings_table
from lightning_ccf.report.data_wait import data_wait_notes
from lightning_ccf.report.page import render_page

_NDCG, _RECALL = f"ndcg@{LIST_LENGTH}", f"recall@{LIST_LENGTH}"
_GROUPS_SHOWN = 12
_PROTOCOLS = {
    "catalogue": "The whole catalogue is ranked for each user.",
    "sampled": "Targets are ranked against 100 items that the user never met, which gives far higher figures "
    "than ranking the whole catalogue.",
    "rated": "Each user's held-out rated items are ranked; AUC is over all of those rows.",
}
_MEANINGS = {
    "auc": "chance that a liked row outscores a disliked one",
    "ndcg": "targets found, with more credit near the top",
    "hit": "users with a target in the list",
    "recall": "share of a user's targets in the list",
    "mrr": "1 / rank of the first target",
    "coverage": "share of the catalogue shown to anyone",
    "gini": "inequality of exposure (lower is more even)",
    "long_tail": "places given to items outside the top fifth",
    "stability": "share of the list that survives one edited event",
    "regret": "true chance of a like lost against the best list (lower is better)",
    **MEANINGS,
}
_CONSTRAINT_PLOTS = (
    (
        "Factual against counterfactual scores",
        "Mean over targets",
        {"gap": "Gap", "penalty": "Penalty"},
        "The penalty is the part of the gap beyond epsilon.",
    ),
    (
        "Shares of targets",
        "Share",
        {
            "violation_rate": "Violations",
            "reached": "Reached by an edit",
            "survival": "Edits selected",
        },
        "A violation is a gap above epsilon.",
    ),
    ("Adaptive weight", "Weight", {"weight": "Weight"}, ""),
)


def render_report(config: RecommenderConfig, metrics: Mapping[str, Any], curves: Curves) -> str:
    split = "test" if metrics["test_rows"] else "validation"
    run = Section("The run", [_stages(metrics), settings_table(config.plain())])
    if not metrics[f"{split}_rows"]:
        traffic = Section(
            "On explored traffic", exposure.traffic_blocks(metrics["details"]["test"].get("traffic"))
        )
        return render_page("Recommender report", verdict(config, metrics), [traffic, run])
    goal = goal_of(config, metrics[split])
    details = metrics["details"][split]
    learning: list[Block] = [
        *learning_curves(
            curves,
            f"validation/{goal}",
            f"The network's own validation {goal}",
            goal,
            "A stage that stops early keeps its best epoch.",
        ),
        *learning_curves(
            curves,
            "validation/added",
            "What the network adds to the ranker",
            "auc" if "auc" in metrics[split] else _NDCG,
        ),
        *learning_curves(curves, "train/list_loss", "The ranker's loss", "Mean loss of an item to find"),
        *learning_curves(curves, "train/ranking_loss", "The network's loss", "Mean loss of a target"),
        *data_wait_notes(metrics, config.scaling),
    ]
    sections = [
        Section("Against the baselines", comparisons.against_baselines(metrics, split, goal)),
        Section("On explored traffic", exposure.traffic_blocks(details.get("traffic"))),
        Section("How biased the log is", exposure.bias_blocks(details)),
        Section("What each part adds", comparisons.parts_table(metrics, split)),
        Section("Who and what it serves well", [*comparisons.by_kind(details), *_by_popularity(details)]),
        Section("A few users", comparisons.example_lists(details)),
        Section("Every metric", _scores(metrics, split)),
        Section("What the ranking is made of", comparisons.weights_table(details)),
        *auto_sections(details, curves),
        Section("Learning", learning),
        Section(
            "The constraint",
            [*_constraint_summary(config, curves, goal), *_constraint(curves.get("constrained", []))],
        ),
        Section("By user group", _by_group(details)),
        Section("Simpson's paradox", _paradoxes(details)),
        run,
    ]
    return render_page("Recommender report", verdict(config, metrics), sections)


def _constraint_summary(config: RecommenderConfig, curves: Curves, goal: str) -> list[Block]:
    if "constrained" not in curves:
        return []
    key = f"validation/{goal}"
    best = {name: max(row[key] for row in rows) for name, rows in curves.items() if key in rows[0]}
    before = f", from the base model's {best['base']:.3f}" if "base" in best else ""
    return [
        Text(
            f"With the {config.constraint.name} constraint, the network's validation {goal} is "
            f"{best['constrained']:.3f}{before}. "
            "One run cannot tell whether the constraint helps; lccf compare tests that over seeds."
        )
    ]


def _scores(metrics: Mapping[str, Any], split: str) -> list[Block]:
    details = metrics["details"][split]
    columns = {"Validation": metrics["validation"], "Test": metrics["test"]}
    columns |= {name: values for name, values in comparisons.scorers(metrics, split).items() if name != MODEL}
    rows = [(name, *(values.get(name) for values in columns.values())) for name in metrics[split]]
    kinds = dict.fromkeys(name.partition("@")[0] for name in metrics[split])
    asked = "visits" if details["horizon"] == NEXT else "users"
    notes = [
        _PROTOCOLS[details["candidates"]],
        f"{details['users']:,} {asked} are scored, and a tie never favours a target.",
    ]
    if details["fallback_users"]:
        notes.append(f"For {details['fallback_users']:,} the model knows no earlier event.")
    if details["unreachable_targets"]:
        notes.append(
            "Counted as misses, being new to the model or left out as seen: "
            f"{details['unreachable_targets']:,} targets."
        )
    if details["users_without_likes"]:
        notes.append(
            f"{details['users_without_likes']:,} users liked none of their items, and count only in AUC."
        )
    caption = f"The first two columns are the model's. The others are on the {split} rows."
    meanings = Table(("Metric", "Meaning"), [(kind, _MEANINGS[kind]) for kind in kinds])
    return [Table(("Metric", *columns), rows, caption), Text(" ".join(notes), "note"), meanings]


def _constraint(curve: Sequence[Mapping[str, float]]) -> list[Block]:
    plots: list[Block] = []
    epochs = [int(row["epoch"]) for row in curve]
    for title, y_label, terms, caption in _CONSTRAINT_PLOTS:
        logged = {
            label: f"train/{term}" for term, label in terms.items() if curve and f"train/{term}" in curve[0]
        }
        series = [Series(label, epochs, [row[key] for row in curve]) for label, key in logged.items()]
        if series:
            plots.append(
                LinePlot(title, "Epoch under the constraint", y_label, series, caption, from_zero=True)
            )
    return plots


def _by_popularity(details: Mapping[str, Any]) -> list[Block]:
    bands = {"model": details["by_popularity"], "popularity": details["popularity"]["by_popularity"]}
    labels = [f"{band} ({values['targets']:,})" for band, values in bands["model"].items()]
    series = {name: [values[_RECALL] for values in each.values()] for name, each in bands.items()}
    caption = "The head is the most popular fifth of the trained items."
    return [
        BarPlot(
            "Targets found, by popularity",
            "Items (targets)",
            f"Share in the top {LIST_LENGTH}",
            labels,
            series,
            caption,
        )
    ]


def _by_group(details: Mapping[str, Any]) -> list[Block]:
    plots: list[Block] = []
    for column, groups in details["by_group"].items():
        largest, popular = list(groups)[:_GROUPS_SHOWN], details["popularity"]["by_group"][column]
        labels = [f"{label} ({groups[label]['users']:,})" for label in largest]
        series = {
            name: [each[label][_NDCG] for label in largest]
            for name, each in (("model", groups), ("popularity", popular))
        }
        caption = (
            f"The {_GROUPS_SHOWN} largest groups; metrics.json has more."
            if len(groups) > _GROUPS_SHOWN
            else ""
        )
        plots.append(
            BarPlot(f"By {column}", "Group (users)", _NDCG, labels, series, caption, horizontal=True)
        )
    return plots


def _paradoxes(details: Mapping[str, Any]) -> list[Block]:
    rows = [
        (column, found["pairs"], found["ordered_as_groups"])
        for column, found in details.get("simpson", {}).items()
    ]
    caption = "Item pairs that every group orders one way by mean feedback, and the pooled log the other way."
    return (
        [Table(("Grouping", "Reversed pairs", "Share the model orders as the groups do"), rows, caption)]
        if rows
        else []
    )


def _stages(metrics: Mapping[str, Any]) -> Table:
    rows = [
        (name, each["epochs"], each["best_epoch"], each["steps"]) for name, each in metrics["stages"].items()
    ]
    caption = f"{metrics['seconds']:,.0f} seconds in all; workers: {metrics['workers']}."
    return Table(("Stage", "Epochs", "Best epoch", "Steps"), rows, caption)
