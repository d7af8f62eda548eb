"""An audit's findings in plain words, and the gate."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.reading.names import listing
from lightning_ccf.forecaster.audit.accuracy_section import Findings, amount, challengers_in_words
from lightning_ccf.forecaster.audit.scores import WORST_GROUP
from lightning_ccf.forecaster.config import WORST_SHARE
from lightning_ccf.forecaster.table.notes import unpriced_in_words

Group = Mapping[str, Any]
_CLEAR_BIAS, _MOSTLY_AMOUNTS = 0.6, 2.0
# Ranked by error alone, a small part of a faulty group leads by luck; by evidence, a group around it does.
_SIZE_POWER = 0.25


def quoted(names: Sequence[str], most: int) -> str:
    """A group's name may itself hold commas and the word "and"."""
    shown = "; ".join(f'"{name}"' for name in names[:most])
    return shown + (f"; and {len(names) - most:,} more" if len(names) > most else "")


def _errors(group: Group, findings: Findings) -> dict[str, float]:
    """By kind, the errors that are beyond chance. A whole distribution's PITs measure its quantiles."""
    kinds = ("rate", "amount", "coverage", *["quantile"] * bool(findings["given_levels"]))
    return {kind: group[f"{kind}_error"] for kind in kinds if group.get(f"{kind}_alarm")}


def gated_error(group: Group, findings: Findings) -> float:
    """The dial reads between given quantiles, so for those only the plain error counts."""
    randomized = 0 if findings["given_levels"] else group["error"]
    return float(max(randomized, group["plain_error"], *_errors(group, findings).values()))


def alarms(findings: Findings) -> list[dict[str, Any]]:
    """The groups that err by more than chance, those with a large error and many rows first."""

    def weight(group: Group) -> float:
        # Errors crowd below 0.5, so they are ranked as the log of actual over expected.
        return float(-math.log1p(-1.99 * gated_error(group, findings)) * group["share"] ** _SIZE_POWER)

    return sorted((group for group in findings["groups"] if group["alarm"]), key=weight, reverse=True)


def plain_metrics(findings: Findings) -> Mapping[str, float]:
    return dict(findings["baselines"].get("unrandomized", findings)["metrics"])


def _fault(group: Group, findings: Findings) -> str:
    """The kind of test that best tells what is wrong with a group."""
    errors = _errors(group, findings)
    if group["pit_alarm"] and not findings["given_levels"] and "rate" not in errors:
        # Any bias moves the amounts too. They are the fault where they are off by far more than the PITs.
        return "amount" if errors.get("amount", 0) > _MOSTLY_AMOUNTS * group["plain_error"] else "pit"
    return max(errors, key=errors.__getitem__, default="quantile" if group.get("quantile_alarm") else "pit")


def diagnosis(group: Group, findings: Findings) -> tuple[str, str]:
    """What is wrong with a group that raised an alarm, and the evidence."""
    fault = _fault(group, findings)
    means = f"its targets average {amount(group['mean_target'])} and its forecasts "
    means += amount(group["mean_forecast"])
    if fault == "rate":
        observed, expected = group["observed_rate"], group["expected_rate"]
        return (
            f"the chance is forecast too {'low' if observed > expected else 'high'}",
            f"{findings['event']} in {observed:.1%} of its rows, where {expected:.1%} was forecast",
        )
    if fault == "coverage":
        stated = findings["given_levels"][1] - findings["given_levels"][0]
        return (
            f"the interval holds too {'few' if group['coverage'] < stated else 'many'} targets",
            f"it holds {group['coverage']:.1%}, where {stated:.1%} was stated",
        )
    if findings["states"] == "means":
        return f"means are too {'low' if group['mean_target'] > group['mean_forecast'] else 'high'}", means
    if fault == "amount":
        return (
            f"amounts are forecast too {'small' if group['amount_ratio'] > 1 else 'large'}",
            f"{means}; with the largest capped, they come to {group['amount_ratio']:.2f} times the forecast",
        )
    if fault == "quantile":
        at = group["worst_quantile"]
        level, above = findings["counted_levels"][at], group["shares_above"][at]
        return (
            f"the {level:g} quantile is too {'low' if above > 1 - level else 'high'}",
            f"{above:.1%} of its targets lie above it, where {1 - level:.1%} should",
        )
    bias = group["plain_mean_pit"] - 0.5
    is_biased = abs(bias) >= _CLEAR_BIAS * group["plain_error"]
    error = f"its error is {group['plain_error']:.3f}, where chance gives {group['plain_chance_error']:.3f}"
    shown = f"{means}, the 90% interval holds {group['coverage']:.0%} of them, and "
    return (
        f"forecasts are too {'low' if bias > 0 else 'high'}" if is_biased else "the spread is wrong",
        error if findings["given_levels"] else shown + error,
    )


def summary(findings: Findings) -> list[str]:
    lines = [
        _all_rows_in_words(findings),
        challengers_in_words(findings),
        f"{_finding(findings)} A perfect forecaster raises an alarm in at most "
        f"{1 - findings['confidence']:.1%} of audits.",
        *repair_in_words(findings),
    ]
    return [line for line in lines if line]


def _finding(findings: Findings) -> str:
    if not (raised := alarms(findings)):
        return "No group that was named or searched for is off by more than chance."
    first = raised[0]
    return (
        f"Calibration is off by more than chance, most clearly for {first['name']} ({first['share']:.0%} of "
        f"the rows). There {': '.join(diagnosis(first, findings))}. Groups with an alarm: {len(raised):,}."
    )


def repair_in_words(findings: Findings) -> list[str]:
    if not (repair := findings.get("repair")):
        return []
    done = [quoted(repair["groups"], 6)] * bool(repair["groups"])
    done += [f"groups found in {repair['rounds']} rounds of search"] * bool(repair["rounds"])
    done += ["the shape of all forecasts"] * repair["reshaped"]
    outcome = f"corrected {'. It also corrected '.join(done)}" if done else "found nothing to correct"
    lines = [f"Repair looked at {repair['rows']:,} rows that the run set aside for it, and {outcome}."]
    if before := findings.get("before_repair"):
        by_state = {
            "means": ("deviance", findings["deviance"]),
            "interval": ("coverage", "interval's coverage"),
        }
        usual = ("brier", "Brier score") if findings["yes_or_no"] else ("pinball", "pinball loss")
        measure, words = by_state.get(findings["states"], usual)
        lines[0] += (
            f" Alarms went from {len(alarms(before))} to {len(alarms(findings))}, and the {words} from "
            f"{amount(before['metrics'][measure])} to {amount(plain_metrics(findings)[measure])}."
        )
    hidden = list(dict.fromkeys(g["column"] for g in alarms(findings) if g.get("column") in repair["barred"]))
    if hidden:
        lines.append(
            f"The groups of {listing(hidden)} were left unrepaired, because repair may not read a hidden "
            f"column. If forecasts may depend on it, set forecaster.repair_groups={','.join(hidden)}."
        )
    return lines


def _all_rows_in_words(findings: Findings) -> str:
    plain, which = plain_metrics(findings), "plain " * findings["has_plain"]
    whole = findings["groups"][0]
    sums = (
        f"The means average {amount(whole['mean_forecast'])}, and the targets {amount(whole['mean_target'])}."
    )
    sums += f" {unpriced_in_words(findings['unpriced'])}" * bool(findings["unpriced"])
    if findings["states"] == "means":
        return (
            f"On {findings['rows']:,} rows the {findings['deviance']} is {amount(plain['deviance'])}. {sums}"
        )
    if findings["states"] == "interval":
        return (
            f"On {findings['rows']:,} rows the interval is {amount(plain['interval_width'])} wide on "
            f"average, and holds {whole['coverage']:.1%} of the targets."
        )
    sentences = [
        f"On {findings['rows']:,} rows the {which}forecasts have a calibration error of "
        f"{plain['average_error']:.3f}, where 0 is perfect and 0.5 the worst."
    ]
    if findings["event"]:
        sentences.append(
            f"The chance that {findings['event']} is forecast at {plain['expected_rate']:.1%} on average, "
            f"and the rate is {plain['observed_rate']:.1%}; AUC is {plain['auc']:.3f} and the Brier score "
            f"{plain['brier']:.4f}."
        )
    if findings["given_levels"]:
        sentences.append("The quantiles are tested only by how many targets fall between them.")
    elif not findings["yes_or_no"]:
        sentences.append(
            f"The 90% interval is {amount(plain['interval_width'])} wide on average and holds "
            f"{plain['coverage']:.1%} of the targets; NLL is {plain['nll']:.3f}. {sums}"
        )
    return " ".join(sentences)


def decision_in_words(findings: Findings) -> str:
    border, chance = findings["decision"]["bad_above"], findings["decision"]["tolerated_chance"]
    bad = findings["event"] if findings["yes_or_no"] else f"{findings['target']} is above {amount(border)}"
    return f"A row is approved if the chance that {bad} is at most {chance:.0%}."


def gate(findings: Findings, limit: float, measure: str) -> dict[str, Any]:
    """`groups` goes by all rows, and by each group that errs by more than chance, plain or randomized.

    `worst-group` goes by the group picked with the labels, which only a randomized forecaster can keep low,
    and by the same alarms: noise may not hide a group that can be named.
    """
    judged = [g for g in findings["groups"] if g["alarm"] or (g["kind"] == "all" and measure == "groups")]
    errors = [(gated_error(group, findings), group["name"]) for group in judged]
    if measure == "worst-group":
        if WORST_GROUP not in findings["metrics"]:
            raise InputError("--gate worst-group needs forecasts with a spread. Use --gate groups.")
        errors.append((findings["metrics"][WORST_GROUP], f"the worst {WORST_SHARE:.0%} of the rows"))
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
    others = f" Also above it: {quoted(result['failing'][1:], 5)}." if result["failing"][1:] else ""
    return (
        f"The gate {outcome}: the error for {result['group']} is {result['error']:.3f}, "
        f"and the limit {result['limit']:g}.{others}"
    )
