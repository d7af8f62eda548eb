"""An audit's findings in plain words, and the gate."""

from collections.abc import Mapping
from typing import Any

from lightning_ccf.forecaster.config import WORST_SHARE

Findings = Mapping[str, Any]
_CLEAR_BIAS = 0.6
_ROWS_ARE_UNITS = 1.01


def alarms(findings: Findings) -> list[dict[str, Any]]:
    """The groups that err by more than chance, worst first."""
    return sorted(
        (group for group in findings["groups"] if group["alarm"]), key=lambda group: -group["error"]
    )


def direction(group: Mapping[str, Any]) -> str:
    bias = group["mean_pit"] - 0.5
    if abs(bias) < _CLEAR_BIAS * group["error"]:
        return "the spread is wrong"
    return "forecasts are too low" if bias > 0 else "forecasts are too high"


def summary(findings: Findings) -> list[str]:
    metrics, raised = findings["metrics"], alarms(findings)
    if raised:
        worst = raised[0]
        finding = (
            f"Calibration is off by more than chance, most of all for {worst['name']} "
            f"({worst['share']:.0%} of the rows): {direction(worst)}, with an error of {worst['error']:.3f} "
            f"where chance gives {worst['chance_error']:.3f}. Groups with an alarm: {len(raised):,}."
        )
    else:
        finding = "No group that was named or searched for is off by more than chance."
    return [
        f"{finding} A perfect forecaster raises an alarm in at most "
        f"{1 - findings['confidence']:.1%} of audits.",
        f"On {findings['rows']:,} rows the average error is {metrics['average_error']:.3f}. For the worst "
        f"{WORST_SHARE:.0%} of them, picked with the labels in hand, it is "
        f"{metrics[f'worst_group@{WORST_SHARE}']:.3f}. An error of 0 is perfect and 0.5 the worst possible.",
        certificate_in_words(findings["certificate"]),
        _sharpness_in_words(findings),
    ]


def certificate_in_words(certificate: Mapping[str, Any]) -> str:
    bound = next(entry["error_bound"] for entry in certificate["groups"] if entry["share"] == WORST_SHARE)
    if bound >= 0.5:
        return (
            f"The certificate tells nothing about groups of {WORST_SHARE:.0%}: its bound reaches 0.5. "
            "A bound needs a forecaster that randomizes more, such as a dial with a smaller a."
        )
    claim = (
        f"With {certificate['confidence']:.1%} confidence, every group of {WORST_SHARE:.0%} or more of this "
        f"population, named or not, has an error of at most {bound:.3f}."
    )
    if certificate["rows_per_unit"] <= _ROWS_ARE_UNITS:
        return claim
    return (
        f"Rows that share a user, an id, or without an id all their features, are not independent. So the "
        f"certificate counts each such set once, and a group counted in rows can exceed it. {claim}"
    )


def _sharpness_in_words(findings: Findings) -> str:
    metrics = findings["metrics"]
    words = (
        f"The 90% interval is {metrics['interval_width']:.4g} wide on average and holds "
        f"{metrics['coverage']:.1%} of the targets; NLL is {metrics['nll']:.3f}."
    )
    if base := findings["baselines"].get("unrandomized"):
        words += (
            f" Without randomizing, the width would be {base['metrics']['interval_width']:.4g} and the worst "
            f"group's error {base['metrics'][f'worst_group@{WORST_SHARE}']:.3f}."
        )
    return words


def gate(findings: Findings, limit: float, measure: str) -> dict[str, Any]:
    """`groups` goes by all rows, and by each group that errs by more than chance.

    `worst-group` goes by the group picked with the labels, which only a randomized forecaster can keep low.
    """
    if measure == "worst-group":
        name, error = (
            f"the worst {WORST_SHARE:.0%} of the rows",
            findings["metrics"][f"worst_group@{WORST_SHARE}"],
        )
    else:
        worst = max(
            (g for g in findings["groups"] if g["alarm"] or g["kind"] == "all"), key=lambda g: g["error"]
        )
        name, error = worst["name"], worst["error"]
    return {"measure": measure, "limit": limit, "group": name, "error": error, "passed": error <= limit}


def gate_in_words(result: Mapping[str, Any]) -> str:
    outcome = "passed" if result["passed"] else "failed"
    return (
        f"The gate {outcome}: the error for {result['group']} is {result['error']:.3f}, "
        f"and the limit {result['limit']:g}."
    )
