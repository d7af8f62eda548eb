import itertools
import multiprocessing
import os

import numpy as np
import pytest
import torch
import torch.distributed as dist
from scipy import stats

from benchmarks.calibration_simulated import certificate_coverage
from lightning_ccf.forecaster.distributions.maps import Standardise
from lightning_ccf.forecaster.distributions.support import Support
from lightning_ccf.forecaster.metrics.adversary import LearnedAdversary
from lightning_ccf.forecaster.metrics.calibration import AverageError, GroupErrors, WorstGroupCurve
from lightning_ccf.forecaster.metrics.certificate import Certificate, group_bound
from lightning_ccf.forecaster.metrics.dependence import UnitSample
from lightning_ccf.forecaster.metrics.quadrants import WorstQuadrant
from lightning_ccf.forecaster.metrics.sharpness import MeanScores, spread_scores
from lightning_ccf.forecaster.metrics.uniformity import (
    calibration_error,
    chance_error,
    chance_of_error,
    histogram_error,
)

ROWS = 3000
UNIFORM = (np.arange(20_000) + 0.5) / 20_000


def reference_error(pit):
    return stats.wasserstein_distance(np.asarray(pit), UNIFORM)


def biased_rows():
    """Forecasts that are too low where the first feature is high and the third is low."""
    random = np.random.default_rng(0)
    x = random.normal(size=(ROWS, 4))
    x[:, 2] -= 0.5 * x[:, 0]
    z = random.normal(size=ROWS) + ((x[:, 0] > 0) & (x[:, 2] <= 0))
    columns = {"x": x, "pit": stats.norm.cdf(z), "group": random.integers(3, size=ROWS)}
    columns |= {name: random.random(ROWS) for name in ("r", "key")}
    return {name: torch.tensor(values) for name, values in columns.items()}


def all_metrics(start=0, stop=ROWS):
    rows = {name: values[start:stop] for name, values in biased_rows().items()}
    pit, key = rows["pit"], rows["key"]
    metrics = [
        (AverageError(), [pit]),
        (GroupErrors(3), [pit, rows["group"]]),
        (WorstGroupCurve(), [pit, pit]),
        (MeanScores(["pit"]), [rows]),
        (WorstQuadrant(4), [pit, rows["x"] > 0]),
        (LearnedAdversary(4, rate=0.8), [pit, rows["x"], key, key]),
        (Certificate(), [pit, rows["r"], key, key.round(decimals=3)]),
    ]
    for metric, arguments in metrics:
        if stop > start:
            metric.update(*arguments)
    return [metric for metric, _ in metrics]


@pytest.mark.parametrize("shape", [(1, 1), (0.3, 0.3), (5, 5), (2, 0.5)])
@pytest.mark.parametrize("rows", [1, 30, 5000])
def test_the_error_is_the_wasserstein_distance_to_the_uniform(shape, rows):
    pit = np.random.default_rng(0).beta(*shape, rows)
    assert calibration_error(torch.tensor(pit)) == pytest.approx(reference_error(pit), abs=0.0025)


def test_chance_is_what_a_perfect_forecaster_gets():
    rows = 60
    histograms = np.random.default_rng(0).multinomial(rows, np.full(200, 1 / 200), 20_000)
    errors = histogram_error(torch.tensor(histograms).double()).numpy()
    assert errors.mean() == pytest.approx(chance_error(rows), rel=0.02)
    for level in (0.05, 0.005):
        assert level * 0.8 < chance_of_error(np.quantile(errors, 1 - level), rows) < level * 1.5


def test_each_measure_agrees_with_a_plain_version():
    rows = biased_rows()
    pit, above = rows["pit"].numpy(), rows["x"].numpy() > 0
    average, groups, curve, means, quadrant, adversary, _ = (metric.compute() for metric in all_metrics())
    assert float(average) == pytest.approx(reference_error(pit), abs=1e-3)
    np.testing.assert_allclose(
        groups, [reference_error(pit[rows["group"] == g]) for g in range(3)], atol=1e-3
    )
    assert means["pit"] == pytest.approx(pit.mean())
    sizes = [round(share * ROWS) for share in WorstGroupCurve().shares]
    tails = [max(reference_error(np.sort(pit)[:n]), reference_error(np.sort(pit)[-n:])) for n in sizes]
    np.testing.assert_allclose(curve, tails, atol=0.003)
    members = [
        (above[:, i] == one) & (above[:, j] == other)
        for i, j, one, other in itertools.product(range(4), range(4), (True, False), (True, False))
    ]
    worst = max(reference_error(pit[inside]) for inside in members if 0.25 <= inside.mean() <= 0.75)
    assert float(histogram_error(quadrant["histogram"])) == pytest.approx(worst, abs=0.003)
    assert quadrant["conditions"] == [(0, True), (2, False)]
    assert {condition[:2] for condition in adversary["conditions"]} == {(0, True), (2, False)}


@pytest.mark.parametrize("a", [0.5, 0.02])
def test_the_worst_group_is_picked_by_mean_pit_and_scored_with_a_fresh_draw(a):
    random = np.random.default_rng(0)
    z = np.sort(random.normal(size=100_000))
    pit = stats.norm.cdf(a * z + np.sqrt(1 - a * a) * random.normal(size=len(z)))
    curve = WorstGroupCurve([0.2])
    curve.update(torch.tensor(pit), torch.tensor(stats.norm.cdf(a * z / np.sqrt(2 - a * a))))
    expected = max(reference_error(pit[:20_000]), reference_error(pit[-20_000:]))
    assert float(curve.compute()) == pytest.approx(expected, abs=5e-4)


def test_sharpness_has_a_gaussians_closed_forms():
    z = np.linspace(-5, 5, 301)
    scores = spread_scores(
        Standardise(torch.tensor(1.0), torch.tensor(2.0)), torch.tensor(1 + 2 * z), Support()
    )
    crps = 2 * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - 1 / np.sqrt(np.pi))
    np.testing.assert_allclose(scores["crps"], crps, atol=0.01)
    np.testing.assert_allclose(scores["deviation"], 2, rtol=1e-3)
    np.testing.assert_allclose(scores["interval_width"], 4 * stats.norm.ppf(0.95))
    assert scores["coverage"].tolist() == (np.abs(z) <= stats.norm.ppf(0.95)).tolist()


def test_merged_states_give_the_result_of_one_pass():
    merged = all_metrics(2000, ROWS)
    for others in (all_metrics(0, 0), all_metrics(0, 2000)):
        for metric, other in zip(merged, others, strict=True):
            metric.merge_state(other)
    torch.testing.assert_close([m.compute() for m in merged], [m.compute() for m in all_metrics()])


def compute_as_rank(folder, rank):
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=3)
    start, stop = [(0, 700), (700, 700), (700, ROWS)][rank]
    torch.save([metric.compute() for metric in all_metrics(start, stop)], folder / f"{rank}.pt")
    dist.destroy_process_group()


def test_ranks_with_unequal_shares_and_none_give_the_result_of_one_pass(tmp_path):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torchmetrics", "sklearn.tree"])
    ranks = [context.Process(target=compute_as_rank, args=(tmp_path, rank)) for rank in range(3)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(180)
        rank.kill()
    expected = [metric.compute() for metric in all_metrics()]
    for rank in range(3):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), expected)


def test_the_certificate_holds_at_its_confidence_and_is_not_idle():
    true_rate, held = certificate_coverage(a=0.2, rows=300, repeats=1000, confidence=0.8)
    assert 0.05 < true_rate < 0.5
    assert 0.78 <= held <= 0.9


def test_the_certificate_takes_one_row_of_each_user():
    user = torch.arange(1000) % 50 / 50
    certificate = Certificate(0.1, 0.95)
    certificate.update(torch.where(user < 0.1, 0.9, 0.5), torch.full((1000,), 0.5), torch.rand(1000), user)
    result = certificate.compute()
    assert (result["rows"], result["violations"], result["rows_per_unit"]) == (50, 5, 20)
    assert result["rate_bound"] == pytest.approx(
        stats.binomtest(5, 50, alternative="less").proportion_ci().high
    )
    assert result["hoeffding_rate_bound"] == pytest.approx(0.1 + np.sqrt(np.log(20) / 100))


def test_the_bound_for_groups_covers_the_worst_group():
    random = np.random.default_rng(0)
    z, r = np.sort(2 * random.normal(size=50_000)), random.random(50_000)
    pit = stats.norm.cdf(0.06 * z + np.sqrt(1 - 0.06**2) * stats.norm.ppf(r))
    bound = group_bound(0.1, (np.abs(pit - r) >= 0.1).mean(), 0.2)
    assert reference_error(pit[-10_000:]) < bound < 0.25


@pytest.mark.parametrize("rate", [1.0, 0.2])
def test_the_dependence_within_a_group_is_its_own(rate):
    row = torch.arange(30_000)
    group = row // 10_000
    units = torch.where(group == 0, -1, torch.where(group == 1, row // 10, row))
    sample = UnitSample(1, rate)
    sample.update(torch.from_numpy(np.random.default_rng(0).random(len(row))), units, group)
    found = [sample.compute().within_group(0, code) for code in range(3)]
    assert found == pytest.approx([10_000, 10, 1], rel=0.1)
