"""What the network adds to the AUC of the ranker of likes."""

from collections.abc import Callable, Sequence

import numpy as np

from lightning_ccf.recommender.evaluation.batch import EvalBatch, Pairs
from lightning_ccf.recommender.ranking.lists import RankingResult, score_pairs
from lightning_ccf.recommender.ranking.scorers import Scores
from lightning_ccf.recommender.ranking.training.like_weights import (
    COUNTS_TERM,
    EVEN,
    ShownRows,
    default_blend,
)
from lightning_ccf.recommender.ranking.training.network_gain import Judged, NetworkGain
from lightning_ccf.recommender.ranking.two_stages import TwoStages


class LikeGain(NetworkGain):
    """`counts` ranks without a network. Each half of the users is scored by the other half's weights."""

    def __init__(self, counts: TwoStages, is_logit: bool, is_randomized: bool) -> None:
        super().__init__()
        self._counts, self._is_logit, self._is_randomized = counts, is_logit, is_randomized
        self._rows: list[ShownRows] = []

    def _part(
        self, block: int, batch: EvalBatch, scores: Scores, _: Callable[[], RankingResult]
    ) -> ShownRows:
        if block == len(self._rows):
            self._rows.append(ShownRows.of(self._counts, batch))
        rows, size = self._rows[block], len(self._counts.catalogue)
        pairs = Pairs.of(batch.held_out.only(batch.held_out.items < size))
        is_known = self._counts.catalogue.knows_an_event(batch.history)[pairs.rows]
        return rows.with_network(
            np.where(is_known, score_pairs(scores, size, pairs), rows.terms[:, COUNTS_TERM])
        )

    def _judged(self, parts: Sequence[ShownRows]) -> Judged:
        rows = ShownRows.join(parts)
        logits = np.zeros(len(rows.keys))
        for half in (rows.keys % 2 == 0, rows.keys % 2 == 1):
            others = rows.take(~half)
            blend = (
                others.posterior(*default_blend(EVEN))[0]
                if self._is_randomized
                else others.logged_blend(self._is_logit)
            )
            logits[half] = rows.terms[half] @ blend
        return Judged.by_auc(rows.keys, logits, rows.liked)

    def _without_network(self, parts: Sequence[ShownRows]) -> Judged:
        return self._judged([rows.with_network(rows.terms[:, COUNTS_TERM]) for rows in parts])
