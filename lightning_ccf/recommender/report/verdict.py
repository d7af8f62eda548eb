"""A run's finding in sentences. Every figure in it is that of the served lists."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from scipy.special import stdtrit

from lightning_ccf.recommender.ccf.report import kept_parts
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.recommender.evaluation.config import LIST_LENGTH
from lightning_ccf.recommender.ranking.config import (
    BOOSTING,
    COUNTS,
    LEARNED,
    LIKE_RATES,
    MIXTURE,
    NETWORK,
    NEXT,
    spelled,
)
from lightning_ccf.recommender.report import exposure
from lightning_ccf.recommender.report.comparisons import SCORERS

Metrics = Mapping[str, Any]
_NDCG, _RECALL = f"ndcg@{LIST_LENGTH}", f"recall@{LIST_LENGTH}"
# One day's lists win or lose by a few items, so no advice is given on fewer updates than this.
_LEAST_UPDATES = 4
IDLE_NETWORK = (
    "A network that adds nothing to the ranker is left out, so its settings have no effect on the lists. "
    "To study the network itself, set ranker.name=network."
)


def serves_network(metrics: Metrics) -> bool:
    learned = metrics["details"]["validation"].get("learned")
    return not learned or learned["serves_network"]


def goal_of(config: RecommenderConfig, scores: Metrics) -> str:
    return config.evaluation.goal or ("auc" if "auc" in scores else _NDCG)


def verdict(config: RecommenderConfig, metrics: Metrics) -> list[str]:
    split = "test" if metrics["test_rows"] else "validation"
    traffic = exposure.traffic_lines(metrics["details"]["test"].get("traffic"), metrics["baselines"])
    if not metrics[f"{split}_rows"]:
        return ["No held-out like was there to be scored.", *traffic]
    details, goal = metrics["details"][split], goal_of(config, metrics[split])
    own, network = metrics[split][goal], f"{config.backbone.name} network"
    model = {MIXTURE: f"mixture of the {network} and counts", NETWORK: network}.get(
        details["ranker"], f"{details['ranker']} ranker"
    )
    if details["ranker"] == LEARNED and not details["learned"]["is_trained"]:
        model = "sum of rates" if "blend" in details["learned"] else "first stage"
    others = {name: each[goal] for name, each in metrics["baselines"].items() if name != details["ranker"]}
    share = details.get("share_of_users", 1)
    sample = f" of a random {100 * share:.3g}% of the users (evaluation.max_users)" * (share < 1)
    kind = "randomized " * details.get("at_random", False)
    lines = [
        _protocol(details, split),
        f"On {metrics[f'{split}_rows']:,} {kind}{split} rows{sample}, the {model} reaches {goal} {own:.3f}.",
    ]
    if others:
        best = max(others, key=others.__getitem__)
        lines[-1] += f" The best baseline is {best} ({SCORERS[best]}), with {others[best]:.3f}."
        if details["split"]["method"] == "update":
            lines.append(_over_updates(details.get("recent_leads", []), list(others)))
        else:
            lines.append(_against(own, others, details["leads"] if goal == _NDCG else {}))
    if details["ranker"] == LEARNED:
        lines += _of_parts(details)
    if details.get("auto"):
        lines.append(f"Of CCF's parts, auto kept {' and '.join(kept_parts(details['auto'])) or 'none'}.")
    lines += [*exposure.bias_lines(details), *exposure.calibration_lines(details, metrics[split]), *traffic]
    if not details["exclude_seen"]:
        lines.append("Items that a user has had before are ranked too, since users may come back to them.")
        found = (f"{each[_RECALL]['model']:.1%} of the {kind}" for kind, each in details["by_repeat"].items())
        lines[-1] += f" The lists hold {' and '.join(found)} that users went on to like."
    return lines


def _against(own: float, others: Mapping[str, float], leads: Metrics) -> str:
    best = max(others, key=others.__getitem__)
    lead = leads.get(best)
    if own <= others[best] and (lead is None or lead["high"] < 0):
        return f"The model does not win: it is no better than {best}.{_how_to_serve(best)}"
    if lead is None:
        return "The model is ahead of every baseline."
    close = [name for name in others if leads[name]["low"] <= 0]
    finding = "is ahead of every baseline" if close else "beats every baseline"
    finding = f"cannot be told apart from {best}" if best in close else finding
    return (
        f"The model {'does not win, and ' * (own <= others[best])}{finding}. Its lead over {best} is "
        f"{lead['mean']:.3f} (95% interval {lead['low']:.3f} to {lead['high']:.3f})."
        + (f" Against {' and '.join(close)}, its lead may be chance." if close and own > others[best] else "")
    )


def _how_to_serve(baseline: str) -> str:
    return "" if baseline in (BOOSTING, LIKE_RATES) else f" To serve that, set ranker.name={baseline}."


def _over_updates(recent: Sequence[Metrics], baselines: Sequence[str]) -> str:
    """A whole day's users meet the same few trending items, so an update counts as one observation."""
    names = [name for name in baselines if all(name in leads for leads in recent)]
    if len(recent) < _LEAST_UPDATES or not names:
        return (
            f"One update's scores are mostly chance. Baselines are judged on at least {_LEAST_UPDATES} "
            f"updates together, and there {'is' if len(recent) == 1 else 'are'} {len(recent)} so far."
        )
    pooled = {name: _pooled([leads[name] for leads in recent]) for name in names}
    best = min(pooled, key=pooled.__getitem__)
    mean, reach = pooled[best]
    finding = "cannot be told apart from" if abs(mean) <= reach else "beats" if mean > 0 else "loses to"
    return (
        f"Over the last {len(recent)} updates the model {finding} the best baseline, {best}. "
        f"Its lead in {_NDCG} is {mean:.3f} (95% interval {mean - reach:.3f} to {mean + reach:.3f})."
        + _how_to_serve(best)
        * (mean < -reach)
    )


def _pooled(leads: Sequence[Metrics]) -> tuple[float, float]:
    """The mean lead over all requests, and the half-width of its interval over the updates."""
    count, requests = len(leads), sum(lead["requests"] for lead in leads)
    mean = sum(lead["mean"] * lead["requests"] for lead in leads) / requests
    squares = sum(((lead["mean"] - mean) * lead["requests"]) ** 2 for lead in leads)
    return mean, float(stdtrit(count - 1, 0.975)) * math.sqrt(squares * count / (count - 1)) / requests


def _of_parts(details: Metrics) -> list[str]:
    about, lines = details["learned"], []
    of_likes = "blend" in about
    if not about["is_trained"]:
        instead = "the item's and the user's rates" if of_likes else "trend, neighbours and own items"
        lines.append(
            f"The log gave only {about['lists']:,} lists at {about['cut_offs']} past cut-offs, too few to "
            f"train a ranker on. A fixed sum of {instead} takes its place."
        )
    if not about["serves_network"]:
        lines.append(
            "The network added too little to the validation lists, so it is not served, and no constraint "
            "bears on them. It is not trained any further."
        )
    elif not of_likes and (added := details["leads"].get(COUNTS)):
        lines.append(
            f"The network adds {added['mean']:.4f} to the served {_NDCG} "
            f"(95% interval {added['low']:.4f} to {added['high']:.4f})."
        )
    return lines


def _protocol(details: Metrics, split: str) -> str:
    how, events = details["split"], details["events"]
    if how["method"] == "update":
        return f"These are the earlier model's scores on the {events['test']:,} new events."
    sizes = ", ".join(f"{count:,} {name}" for name, count in events.items())
    if how["method"] != "time":
        way = "at random" if how["method"] == "random" else "by holding out each user's last likes"
        text = f"The log is split {way} (events: {sizes})."
    else:
        starts = (key for key in how if key != "method")
        dates = [f"{key.removesuffix('_from')} from {how[key][:16].replace('T', ' ')}" for key in starts]
        text = f"The log is split by time, with {' and '.join(dates)} UTC (events: {sizes})."
        if details["horizon"] == NEXT:
            text += " Each list is for a user's next visit, and is made from all their events before it."
        elif details["horizon"]:
            text += (
                f" Lists are for {details['horizon']}, and only that much of each held-out split is scored."
            )
        elif details["learned"] and details["candidates"] != "rated":
            text += f" Lists are made to last {spelled(details['learned']['window'])}; see ranker.horizon."
    if split == "test" and details["trained_through"] == "validation":
        text += " Choices were made on the validation rows, which the model and the baselines then learned."
    return text
