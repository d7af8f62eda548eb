"""The metrics of a split, by their names in metrics.json."""

import warnings
from collections import Counter

import torch
from torch import nn
from torchmetrics import Metric

from lightning_ccf.recommender import metrics
from lightning_ccf.recommender.evaluation.config import LIST_LENGTH, EvaluationConfig
from lightning_ccf.recommender.ranking.lists import RankingResult

RANKING_METRICS = {"ndcg": metrics.NDCG, "hit": metrics.HitRate, "recall": metrics.Recall, "mrr": metrics.MRR}


class AccuracyMetrics(nn.ModuleDict):
    def __init__(self, config: EvaluationConfig, with_auc: bool) -> None:
        named: dict[str, Metric] = {"auc": metrics.AUC()} if with_auc else {}
        named |= {f"{name}@{k}": RANKING_METRICS[name](k) for name, k in config.ranking_metrics}
        super().__init__(named)

    def _each(self) -> dict[str, Metric]:
        return {name: metric for name, metric in self.items() if isinstance(metric, Metric)}

    def add(self, result: RankingResult) -> None:
        for name, metric in self._each().items():
            arrays: tuple = (result.relevant, result.positives)
            if name == "auc":
                arrays = (result.held_out_scores, result.held_out_liked)
            metric.update(*(torch.from_numpy(array).to(metric.device) for array in arrays))

    def merge(self, other: "AccuracyMetrics") -> None:
        for name, metric in self._each().items():
            metric.merge_state(other._each()[name])

    def finish(self) -> dict[str, float]:
        """Compute over all ranks, and reset."""
        with warnings.catch_warnings():
            # A rank or a merged total may have had no update of its own.
            warnings.filterwarnings("ignore", "The ``compute`` method of metric")
            values = {name: float(metric.compute()) for name, metric in self._each().items()}
        for metric in self._each().values():
            metric.reset()
        return values


def exposure_metrics(shown: Counter[int], size: int, head: int) -> dict[str, float]:
    """How the places of the lists are spread over `size` items, from the number that each has had."""
    named = {
        "coverage": metrics.Coverage(size),
        "gini": metrics.ExposureGini(size),
        "long_tail": metrics.LongTailShare(size, head),
    }
    items, times = torch.tensor(list(shown.items()), dtype=torch.int64).view(-1, 2).split(1, dim=1)
    for metric in named.values():
        metric.update(items, times)
    return {f"{name}@{LIST_LENGTH}": float(metric.compute()) for name, metric in named.items()}
