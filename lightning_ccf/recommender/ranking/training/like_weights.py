"""The few weights of the ranker of likes, which are fitted on rows that its parts have not learned."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit

from lightning_ccf.recommender.evaluation.batch import EvalBatch, Pairs
from lightning_ccf.recommender.ranking.like_ranker import EXPOSURE_WEIGHT, TERMS, LikeRanker
from lightning_ccf.recommender.ranking.two_stages import TwoStages

Array = NDArray[np.float64]
COUNTS_TERM, NETWORK_TERM = TERMS.index("counts"), TERMS.index("network")
EVEN = np.array([0, 0.5, 0.5, 0, 0])
# The standard deviations of the weights before any row is seen. Logged rows may move only the first three.
_LOGGED_DOUBT, _DOUBT = np.array([3, 0.5, 0.5, 1e-6, 1e-6]), np.array([3, 0.3, 0.3, 0.3, 0.15])
# Earlier randomized rows count for about 50,000 at most, so that the weights can follow a change.
_MOST_INFORMATION = 5000
_MOST_ROWS = 200_000
_NEWTON_STEPS = 30


@dataclass(frozen=True)
class ShownRows:
    """Rated pairs: their `terms` [rows, TERMS], whether they were `liked`, and their users' `keys`."""

    terms: Array
    liked: NDArray[np.bool_]
    keys: NDArray[np.uint64]

    @classmethod
    def of(cls, scorer: TwoStages, batch: EvalBatch) -> "ShownRows":
        """Those of the batch's held-out rows whose items the model knows."""
        assert isinstance(scorer.ranker, LikeRanker)
        rated = batch.held_out.only(batch.held_out.items < len(scorer.catalogue))
        if not len((pairs := Pairs.of(rated)).rows):
            return cls.join([])
        terms = replace(scorer.scores(batch.history), ranker=scorer.ranker.terms).of_pairs(pairs)
        return cls(terms.double().numpy(), rated.liked, rated.keys[pairs.rows])

    @classmethod
    def among(cls, scorer: TwoStages, batches: Iterable[EvalBatch]) -> "ShownRows":
        parts: list[ShownRows] = []
        for batch in batches:
            parts.append(cls.of(scorer, batch))
            if sum(len(part.keys) for part in parts) >= _MOST_ROWS:
                break
        return cls.join(parts)

    @classmethod
    def join(cls, parts: Sequence["ShownRows"]) -> "ShownRows":
        parts = parts or [cls(np.zeros((0, len(TERMS))), np.zeros(0, bool), np.zeros(0, np.uint64))]
        return cls(*(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(cls)))

    def take(self, rows: NDArray[np.bool_]) -> "ShownRows":
        return ShownRows(self.terms[rows], self.liked[rows], self.keys[rows])

    def with_network(self, scores: NDArray[np.floating]) -> "ShownRows":
        terms = self.terms.copy()
        terms[:, NETWORK_TERM] = scores
        return replace(self, terms=terms)

    def posterior(self, mean: Array, precision: Array) -> tuple[Array, Array]:
        """Logistic regression under a Gaussian prior: the best weights, and the precision around them."""
        weights, curvature = mean, precision
        for _ in range(_NEWTON_STEPS):
            chances = expit(self.terms @ weights)
            curvature = precision + self.terms.T @ (self.terms * (chances * (1 - chances))[:, None])
            step = np.linalg.solve(
                curvature, self.terms.T @ (self.liked - chances) - precision @ (weights - mean)
            )
            # Far from the best weights a whole step can overshoot, so no logit moves by more than 2.
            reach = np.abs(self.terms @ step).max(initial=0)
            weights = weights + step / max(1, reach / 2)
            if reach < 1e-6:
                break
        return weights, curvature

    def logged_blend(self, is_logit: bool) -> Array:
        """The blend for these logged rows. `is_logit` says that the network's score is that of a like.

        Logged rows favour the part that best mimics the old recommender, so two logits go only half the way
        from their even mean.
        """
        fitted = self.posterior(EVEN, np.diag(_LOGGED_DOUBT**-2))[0]
        return (fitted + EVEN) / 2 if is_logit else fitted


def default_blend(as_logged: Array) -> tuple[Array, Array]:
    """The weights without randomized rows, and how firmly they are held."""
    return as_logged + EXPOSURE_WEIGHT * (np.array(TERMS) == "exposure"), np.diag(_DOUBT**-2)


def learn_from_logged(ranker: LikeRanker, rows: ShownRows, is_logit: bool) -> None:
    blend, precision = default_blend(as_logged := rows.logged_blend(is_logit))
    ranker.as_logged, ranker.blend = (torch.from_numpy(each).float() for each in (as_logged, blend))
    ranker.precision = torch.from_numpy(precision)


def learn_from_randomized(ranker: LikeRanker, rows: ShownRows) -> None:
    """The weights so far are the prior, so each night's rows add to all earlier ones, which are not kept."""
    if len(rows.keys):
        precision = ranker.precision.numpy()
        precision = precision * min(1, _MOST_INFORMATION / precision[0, 0])
        blend, precision = rows.posterior(ranker.blend.double().numpy(), precision)
        ranker.blend, ranker.precision = torch.from_numpy(blend).float(), torch.from_numpy(precision)
        ranker.randomized = ranker.randomized + torch.from_numpy(np.bincount(rows.liked, minlength=2))
