"""Validation during training, whether each rank holds the whole item table or a share of it."""

from collections.abc import Callable

from lightning_ccf.recommender.catalogue import Catalogue
from lightning_ccf.recommender.ccf.do_expectation import DoExpectation
from lightning_ccf.recommender.evaluation.batch import EvalBatch
from lightning_ccf.recommender.evaluation.config import EvaluationConfig
from lightning_ccf.recommender.evaluation.early_exit import top_items_or_misses
from lightning_ccf.recommender.evaluation.metric_sets import AccuracyMetrics
from lightning_ccf.recommender.evaluation.sharded import RowsAcrossRanks
from lightning_ccf.recommender.network.model import RecommenderModel
from lightning_ccf.recommender.ranking.lists import RankingResult, rank_by
from lightning_ccf.recommender.ranking.network_scorer import ModelScorer
from lightning_ccf.recommender.ranking.scorers import Scores


class Validator:
    """Ranks blocks of users, and adds them to the `metrics`."""

    def __init__(self, config: EvaluationConfig, catalogue: Catalogue, metrics: AccuracyMetrics) -> None:
        self._config, self._catalogue, self._metrics = config, catalogue, metrics
        self._blocks_ranked = 0
        self._scorer: ModelScorer | None = None

    def add(
        self, batch: EvalBatch, model: Callable[[], RecommenderModel]
    ) -> tuple[list[Scores], RankingResult]:
        """Rank one block by the first of its scores, which are without and with the do-expectation.

        `model` is called once in each validation, for the weights to score.
        """
        if self._scorer is None:
            self._scorer = self.scorer_of(model())
        scores = self._scorer.without_and_with_do(batch.history)
        result = self.ranked(scores[0], batch)
        self._blocks_ranked += 1
        # With a sharded table every rank has the result, and one counts it.
        if self._scorer.model.share.owns(self._blocks_ranked):
            self._metrics.add(result)
        return scores, result

    def finish(self) -> dict[str, float]:
        self._scorer = None
        return self._metrics.finish()

    def scorer_of(self, model: RecommenderModel, do: DoExpectation | None = None) -> ModelScorer:
        rows = (lambda: RowsAcrossRanks(model)) if model.share.ranks > 1 else None
        return ModelScorer(model, self._catalogue, do, rows)

    def ranked(self, scores: Scores, batch: EvalBatch) -> RankingResult:
        """Rank by a network's scores. Its rows lie across the ranks if those of the validated one do."""
        assert self._scorer is not None
        rows = self._scorer.rows
        top_items = rows.top_items if isinstance(rows, RowsAcrossRanks) else top_items_or_misses
        return rank_by(scores, len(self._catalogue), batch, self._config, top_items)
