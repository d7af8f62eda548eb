"""The audit page's section on randomizing: what it buys, beside the sharpness that it leaves."""

from collections.abc import Mapping
from typing import Any

from lightning_ccf.forecaster.audit.accuracy_section import amount
from lightning_ccf.forecaster.audit.challengers import CONSTANT
from lightning_ccf.forecaster.audit.scores import WORST_GROUP
from lightning_ccf.forecaster.audit.verdict import Findings, decision_in_words, plain_metrics
from lightning_ccf.forecaster.config import WORST_SHARE
from lightning_ccf.forecaster.metrics.uniformity import chance_error
from lightning_ccf.report.blocks import Block, LinePlot, Series, Table, Text

_ROWS_ARE_UNITS = 1.01


def randomizing_section(findings: Findings) -> list[Block]:
    if not (certificate := findings["certificate"]):
        return []
    claim = Text(randomizing_in_words(findings))
    return [claim, *_prices(findings), _worst_group_curve(findings), *_certificate(certificate)]


def randomizing_in_words(findings: Findings) -> str:
    """Noise alone earns a certificate, so it is never stated without the sharpness that is left."""
    served, plain = findings["metrics"], plain_metrics(findings)
    key, words = ("nll", "log loss") if findings["yes_or_no"] else ("interval_width", "90% interval's width")
    others = [f"{amount(plain[key])} without randomizing"] * bool(findings["baselines"])
    constant = findings["challengers"]["scores"].get(CONSTANT, {})
    if key in constant and not findings["given_levels"]:
        others.append(f"{amount(constant[key])} for a constant forecast")
    left = f"The {words} is {amount(served[key])}{', against ' * bool(others)}{' and '.join(others)}."
    bought = (
        f"Randomized forecasts take the error of the worst {WORST_SHARE:.0%} of the rows, picked with the "
        f"labels in hand, from {plain[WORST_GROUP]:.3f} to {served[WORST_GROUP]:.3f}. "
    )
    return f"{bought * bool(findings['baselines'])}{left} {certificate_in_words(findings['certificate'])}"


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


def _prices(findings: Findings) -> list[Block]:
    if not (points := findings["trade_off"]):
        return []
    explanation = (
        "Randomizing adds no knowledge. It widens the forecasts and moves each by a draw, so that groups "
        "which no search can find are calibrated too. A smaller a randomizes more. "
        + decision_in_words(findings)
    )
    heads = (
        "a",
        "Log loss" if findings["yes_or_no"] else "Width of the 90% interval",
        f"Error of the worst {WORST_SHARE:.0%}",
        "Decisions that the draw changes",
        "Certified error",
        "Test rows needed to certify",
    )
    rows = [
        (
            f"{point['a']:g}" + "\xa0(in\xa0use)" * (point["a"] == findings["a"]),
            amount(point["nll" if findings["yes_or_no"] else "interval_width"]),
            f"{point[WORST_GROUP]:.3f}",
            f"{point['decisions_changed']:.1%}",
            f"{point['certified']:.2f}" if point["certified"] < 0.5 else "tells nothing",
            point["rows_needed"],
        )
        for point in points
    ]
    caption = (
        "Worked out on a sample of rows (for a run, its validation rows). The certified error is the bound "
        f"to expect for any group of {WORST_SHARE:.0%}, from as many rows as were audited."
    )
    return [Text(explanation), Table(heads, rows, caption)]


def _worst_group_curve(findings: Findings) -> LinePlot:
    shares = [point["share"] for point in findings["worst_group_curve"]]
    served = "randomized" if findings["baselines"] else "these forecasts"
    series = [Series(served, shares, [point["error"] for point in findings["worst_group_curve"]])]
    series += [Series("plain", shares, base["worst_group_curve"]) for base in findings["baselines"].values()]
    series.append(
        Series("chance", shares, [chance_error(share * findings["rows"]) for share in shares], "reference")
    )
    caption = (
        "These groups are picked with the labels, so even a perfect forecaster that does not randomize "
        "has an error of 0.4 at a share of 0.2. The curve raises no alarm."
    )
    return LinePlot("Worst-group curve", "Share of the rows", "Calibration error", series, caption)


def _certificate(certificate: Mapping[str, Any]) -> list[Block]:
    evidence = (
        f"In {certificate['violations']:,} of {certificate['rows']:,} independent rows, the PIT lies "
        f"{certificate['epsilon']:g} or more from r. So with {certificate['confidence']:.1%} confidence that "
        f"happens at a rate of at most {certificate['rate_bound']:.4f} (Clopper-Pearson; Hoeffding gives "
        f"{certificate['hoeffding_rate_bound']:.4f}). It holds for new rows drawn like these, and for groups "
        "that are chosen without seeing r."
    )
    rows: list[tuple[str, object]] = [
        (
            f"Error of any group of {g['share']:.0%} or more",
            g["error_bound"] if g["error_bound"] < 0.5 else "tells nothing",
        )
        for g in certificate["groups"]
    ]
    rows += [
        (
            f"Share of individuals with error above {i['error']:g}",
            i["share_beyond"] if i["share_beyond"] < 1 else "tells nothing",
        )
        for i in certificate["individuals"]
    ]
    return [Text(evidence), Table(("Claim", "At most"), rows)]
