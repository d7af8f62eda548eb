"""The metrics of a split, by their names in metrics.json."""

import warnings

import torch
from torch import nn
from torchmetrics import Metric

from lightning_ccf.recommender import metrics
from lightning_ccf.recommender.catalogue import Catalogue
from lightning_ccf.recommender.evaluation.config import LIST_LENGTH, EvaluationConfig
from lightning_ccf.recommender.ranking.lists import RankingResult

RANKING_METRICS = {"ndcg": metrics.NDCG, "hit": metrics.HitRate, "recall": metrics.Recall, "mrr": metrics.MRR}


class AccuracyMetrics(nn.ModuleDict):
    """With a catalogue, also how exposure is spread over it."""

    def __init__(self, config: EvaluationConfig, with_auc: bool, catalogue: Catalogue | None = None) -> None:
        named: dict[str, Metric] = {"auc": metrics.AUC()} if with_auc else {}
        named |= {f"{name}@{k}": RANKING_METRICS[name](k) for name, k in config.ranking_metrics}
        if catalogue is not None:
            size, k = len(catalogue), LIST_LENGTH
            named[f"coverage@{k}"] = metrics.Coverage(size, k)
            named[f"gini@{k}"] = metrics.ExposureGini(size, k)
            named[f"long_tail@{k}"] = metrics.LongTailShare(size, catalogue.head, k)
        super().__init__(named)

    def _each(self) -> dict[str, Metric]:
        return {name: metric for name, metric in self.items() if isinstance(metric, Metric)}

    def add(self, result: RankingResult) -> None:
        for name, metric in self._each().items():
            if name == "auc":
                arrays: tuple = (result.held_out_scores, result.held_out_liked)
            elif name.partition("@")[0] in RANKING_METRICS:
                arrays = (result.relevant, result.positives)
            else:
                arrays = (result.items,)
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
