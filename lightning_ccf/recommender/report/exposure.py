"""What a run says of randomized rows and of explored traffic, in its verdict and on its page."""

import math
from collections.abc import Mapping
from typing import Any

from lightning_ccf.recommender.evaluation.breakdown import MODEL
from lightning_ccf.recommender.evaluation.config import LIST_LENGTH
from lightning_ccf.recommender.evaluation.horizon import LEAST_RANDOMIZED
from lightning_ccf.report.blocks import BarPlot, Block, Table, Text

Details = Mapping[str, Any]
_YEAR = 365
NO_OVERLAP = (
    "has no overlap with that traffic, since too few of its listed items were ever shown. Explore more or "
    "for longer, within filters that allow those items, and log every row of a list, liked or not."
)
TRAFFIC_METHOD = (
    f"Each ranker lists {LIST_LENGTH} items for every user and day of the traffic. The estimate is doubly "
    "robust: a place that was shown counts as it was liked, and the others by a prediction that the randomly "
    "shown rows correct. It assumes that a like does not depend on the slot. Intervals are at 95%."
)


def calibration_lines(details: Details, scores: Mapping[str, float]) -> list[str]:
    fitted = (details.get("learned") or {}).get("randomized")
    if fitted is None or "log_loss" not in scores:
        return []
    if min(fitted) < LEAST_RANDOMIZED:
        had = f"Its {sum(fitted):,} randomized rows are too few to" if sum(fitted) else "No randomized rows"
        return [
            f"{had} calibrate the scores, so the correction for exposure is a default: trust their order, "
            "and not their level. See data.randomized."
        ]
    line = f"The scores are chances of a like if shown, calibrated on {sum(fitted):,} randomized rows."
    if details["at_random"]:
        rate, liked = fitted[1] / sum(fitted), details["liked_share"]
        constant = -liked * math.log(rate) - (1 - liked) * math.log1p(-rate)
        line += (
            f" Their log loss is {scores['log_loss']:.4f}, and that of those rows' rate is {constant:.4f}."
        )
    else:
        line += " Too few later ones were there to test that, so the figures above are on logged rows."
    return [line]


def bias_lines(details: Details) -> list[str]:
    return [
        f"{band['logged']['like_rate']:.1%} of the logged rows are likes, and "
        f"{band['random']['like_rate']:.1%} of the {band['random']['rows']:,} that were shown at random."
        for band in details.get("bias", [])[-1:]
    ]


def bias_blocks(details: Details) -> list[Block]:
    if not (bands := details.get("bias")):
        return []
    labels = [f"{band['times_shown']} ({band['random']['rows']:,})" for band in bands]
    series = {kind: [band[kind]["like_rate"] for band in bands] for kind in ("logged", "random")}
    caption = "The gap is what the old recommender, or the users' own choice, adds to a logged rate."
    axes = ("Times the item was shown (random rows)", "Share liked")
    return [BarPlot("Rate of likes", *axes, labels, series, caption, horizontal=True)]


def traffic_lines(traffic: Details | None, rivals: Mapping[str, Any], own: str = MODEL) -> list[str]:
    """The estimate for the scorer `own`, and its lead over the best of the `rivals` that have one."""
    if not traffic:
        return []
    days, estimates = traffic["days"], traffic["estimates"]
    span, whose = f" over {days:,} days" * (days > 1), "The model" if own == MODEL else own
    opening = (
        f"Of {traffic['rows']:,} rows shown with propensities{span}, {traffic['like_rate']:.1%} were liked."
    )
    if traffic["like_rate"] == 1:
        return [
            f"{opening} A rate of likes cannot be estimated without the rows that were shown and not liked."
        ]
    if not (found := estimates.get(own)):
        return [f"{opening} {whose} {NO_OVERLAP}"]
    lines = [
        f"{opening} {whose}'s top {LIST_LENGTH} would have had {found['like_rate']:.1%} "
        f"(95% interval {found['low']:.1%} to {found['high']:.1%})."
    ]
    if leads := {
        name: each["lead"] for name, each in estimates.items() if name in rivals and "lead" in (each or {})
    }:
        best = min(leads, key=lambda name: leads[name]["mean"])
        lines[0] += f" Its lead over {best} is {lead_in_words(leads[best])}"
    return lines


def lead_in_words(lead: Details) -> str:
    points = f"{100 * lead['mean']:+.2f} points ({100 * lead['low']:+.2f} to {100 * lead['high']:+.2f})"
    if lead["settled"]:
        return f"{points}, which is settled."
    if (days := lead["more_days"]) is None:
        return f"{points}, which is not settled."
    if days > _YEAR:
        return f"{points}, which another year of this traffic would not settle."
    more = f"about {days:,} more days" if days > 1 else "one more day"
    return f"{points}. If that holds, {more} of this traffic would settle it."


def traffic_blocks(traffic: Details | None, reference: str = "The model") -> list[Block]:
    if not traffic:
        return []
    rows = [
        (
            name,
            each["like_rate"],
            each["low"],
            each["high"],
            lead_in_words(each["lead"]) if "lead" in each else None,
        )
        if each
        else (name, None, None, None, "no overlap")
        for name, each in traffic["estimates"].items()
    ]
    columns = ("Ranker", "Like rate", "At least", "At most", f"{reference}'s lead")
    return [Table(columns, rows), Text(TRAFFIC_METHOD, "note")]
