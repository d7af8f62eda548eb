"""An audit's findings in plain words, and the gate."""

from collections.abc import Mapping
from typing import Any

from lightning_ccf.data.reading.names import listing
from lightning_ccf.forecaster.config import WORST_SHARE

Findings = Mapping[str, Any]
Group = Mapping[str, Any]
_CLEAR_BIAS = 0.6
_ROWS_ARE_UNITS = 1.01
_WORST = f"worst_group@{WORST_SHARE}"


def amount(value: float) -> str:
    """A number in the target's units, as a reader would write it."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def gated_error(group: Group) -> float:
    """The larger of the plain and the randomized error; or the rate's, if that is beyond chance."""
    return float(
        max(group["error"], group["plain_error"], group["rate_error"] if group.get("rate_alarm") else 0)
    )


def alarms(findings: Findings) -> list[dict[str, Any]]:
    """The groups that err by more than chance, worst first."""
    return sorted((group for group in findings["groups"] if group["alarm"]), key=gated_error, reverse=True)


def plain_metrics(findings: Findings) -> Mapping[str, float]:
    return dict(findings["baselines"].get("unrandomized", findings)["metrics"])


def direction(group: Group) -> str:
    if group.get("rate_alarm"):
        side = "low" if group["observed_rate"] > group["expected_rate"] else "high"
        return f"the chance is forecast too {side}"
    bias = group["plain_mean_pit"] - 0.5
    if abs(bias) < _CLEAR_BIAS * group["plain_error"]:
        return "the spread is wrong"
    return "forecasts are too low" if bias > 0 else "forecasts are too high"


def summary(findings: Findings) -> list[str]:
    metrics, which = findings["metrics"], " of the randomized forecasts" * bool(findings["baselines"])
    return [
        f"{_finding(findings)} A perfect forecaster raises an alarm in at most "
        f"{1 - findings['confidence']:.1%} of audits.",
        f"On {findings['rows']:,} rows the average calibration error{which} is "
        f"{metrics['average_error']:.3f}. For the worst {WORST_SHARE:.0%} of them, picked with the labels "
        f"in hand, it is {metrics[_WORST]:.3f}. An error of 0 is perfect and 0.5 the worst possible.",
        certificate_in_words(findings["certificate"]),
        _sharpness_in_words(findings),
        *repair_in_words(findings),
    ]


def _finding(findings: Findings) -> str:
    if not (raised := alarms(findings)):
        return "No group that was named or searched for is off by more than chance."
    worst = raised[0]
    if worst.get("rate_alarm"):
        evidence = (
            f"{findings['event']} in {worst['observed_rate']:.1%} of its rows, where "
            f"{worst['expected_rate']:.1%} was forecast"
        )
    else:
        evidence = (
            f"its targets average {amount(worst['mean_target'])} and its forecasts "
            f"{amount(worst['mean_forecast'])}, and the 90% interval holds {worst['coverage']:.0%} of them "
            f"(an error of {worst['plain_error']:.3f}, where chance gives {worst['plain_chance_error']:.3f})"
        )
    return (
        f"Calibration is off by more than chance, most of all for {worst['name']} ({worst['share']:.0%} of "
        f"the rows). There {direction(worst)}: {evidence}. Groups with an alarm: {len(raised):,}."
    )


def repair_in_words(findings: Findings) -> list[str]:
    if not (repair := findings.get("repair")):
        return []
    done = [listing(repair["groups"], 6)] * bool(repair["groups"])
    done += [f"groups found in {repair['rounds']} rounds of search"] * bool(repair["rounds"])
    done += ["the shape of all forecasts"] * repair["reshaped"]
    outcome = f"corrected {'; '.join(done)}" if done else "found nothing to correct"
    lines = [f"Repair looked at {repair['rows']:,} other rows, and {outcome}."]
    if before := findings.get("before_repair"):
        now, measure = plain_metrics(findings), "brier" if findings["yes_or_no"] else "pinball"
        lines[0] += (
            f" Alarms went from {len(alarms(before))} to {len(alarms(findings))}, and the "
            f"{'Brier score' if findings['yes_or_no'] else 'pinball loss'} from "
            f"{amount(before['metrics'][measure])} to {amount(now[measure])}."
        )
    hidden = list(dict.fromkeys(g["column"] for g in alarms(findings) if g.get("column") in repair["barred"]))
    if hidden:
        lines.append(
            f"The groups of {listing(hidden)} were left unrepaired, because repair may not read a hidden "
            f"column. If forecasts may depend on it, set forecaster.repair_groups={','.join(hidden)}."
        )
    return lines


def certificate_in_words(certificate: Mapping[str, Any]) -> str:
    bound = next(entry["error_bound"] for entry in certificate["groups"] if entry["share"] == WORST_SHARE)
    if bound >= 0.5:
        return f"The certificate tells nothing about groups of {WORST_SHARE:.0%}. {_advice(certificate)}"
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


def _advice(certificate: Mapping[str, Any]) -> str:
    if not (advice := certificate.get("advice")):
        return "No setting of the dial would change that: repair the forecasts, or raise evaluation.epsilon."
    needs = (
        f"It would tell something with the dial at forecaster.a={advice['a']:g} and at least "
        f"{advice['rows_needed']:,} independent test rows."
    )
    if advice["certified"] >= 0.5:
        return f"{needs} There are {certificate['rows']:,}."
    return f"{needs} These {certificate['rows']:,} would then give a bound near {advice['certified']:.2f}."


def _sharpness_in_words(findings: Findings) -> str:
    served, plain, sentences = findings["metrics"], plain_metrics(findings), []
    if findings["event"]:
        sentences.append(
            f"The chance that {findings['event']} is forecast at {plain['expected_rate']:.1%} on average, "
            f"and the rate is {plain['observed_rate']:.1%}; AUC is {plain['auc']:.3f} and the Brier score "
            f"{plain['brier']:.4f}."
        )
    if findings["yes_or_no"]:
        return sentences[0]
    sentences.append(
        f"The {'plain ' * findings['has_plain']}90% interval is {amount(plain['interval_width'])} wide on "
        f"average and holds {plain['coverage']:.1%} of the targets; NLL is {plain['nll']:.3f}."
    )
    if "unrandomized" in findings["baselines"]:
        sentences.append(
            f"Randomizing widens it to {amount(served['interval_width'])}, and takes the worst group's error "
            f"from {plain[_WORST]:.3f} to {served[_WORST]:.3f}."
        )
    return " ".join(sentences)


def gate(findings: Findings, limit: float, measure: str) -> dict[str, Any]:
    """`groups` goes by all rows, and by each group that errs by more than chance, plain or randomized.

    `worst-group` goes by the group picked with the labels, which only a randomized forecaster can keep low,
    and by the same alarms: noise may not hide a group that can be named.
    """
    judged = [g for g in findings["groups"] if g["alarm"] or (g["kind"] == "all" and measure == "groups")]
    errors = [(gated_error(group), group["name"]) for group in judged]
    if measure == "worst-group":
        errors.append((findings["metrics"][_WORST], f"the worst {WORST_SHARE:.0%} of the rows"))
    errors.sort(key=lambda entry: -entry[0])
    error, name = errors[0]
    failing = list(dict.fromkeys(name for error, name in errors if error > limit))
    return {
        "measure": measure,
        "limit": limit,
        "group": name,
        "error": error,
        "passed": not failing,
        "failing": failing,
    }


def gate_in_words(result: Mapping[str, Any]) -> str:
    outcome = "passed" if result["passed"] else "failed"
    others = f" Also above it: {listing(result['failing'][1:], 5)}." if result["failing"][1:] else ""
    return (
        f"The gate {outcome}: the error for {result['group']} is {result['error']:.3f}, "
        f"and the limit {result['limit']:g}.{others}"
    )
