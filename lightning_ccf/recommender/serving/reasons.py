"""Why an item is in a list: the family of features without which its score would fall the most."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.recommender.ranking.config import FIRST_STAGE
from lightning_ccf.recommender.ranking.features import first_stage_of
from lightning_ccf.recommender.ranking.rankers import Rankers
from lightning_ccf.recommender.ranking.scorers import Scores
from lightning_ccf.recommender.ranking.two_stages import RankedScores, TwoStages
from lightning_ccf.recommender.signals.neighbours import Ease, ItemKnn, like_matrix
from lightning_ccf.recommender.signals.signal_set import Signals
from lightning_ccf.recommender.signals.terms import HeadTerm
from lightning_ccf.recommender.signals.weighted import WeightedScores

POPULAR, REPEAT, TOGETHER, ALIKE, SEGMENT, HISTORY = (
    "popular",
    "repeat",
    "goes with",
    "similar to",
    "segment",
    "history",
)
BOOST, RANDOM, NEAR = "boost", "random", "near"
# For each reason, how the names of its features of a pair start. Those of the item alone are POPULAR's.
_FAMILIES = {
    REPEAT: ("had", "visits_since", "time_since", "cycle", "due", "shown_same", "surprise_same"),
    TOGETHER: ("ease", "item_knn", "taste", "shown_neighbours", "surprise_neighbours", "surprise_tastes"),
    ALIKE: ("likeness", "shown_attributes", "shown_codes", "surprise_attributes", "surprise_codes"),
    SEGMENT: ("segments",),
}
_ORDINARY_ITEMS, _AMONG_THE_COMMONEST = 15, 1000


def model_reasons(
    rankers: Rankers, scores: Scores, items: NDArray[np.int64], falls_back: NDArray[np.bool_]
) -> NDArray[np.str_]:
    """The served ranker's reasons for the `items` [users, k]. Users who fall back have no history to name."""
    if isinstance(rankers.served, TwoStages) and isinstance(scores, RankedScores) and items.size:
        reasons = _ranker_reasons(rankers.served, scores, items)
    elif isinstance(scores, WeightedScores) and scores.network is None:
        # A baseline falls back on the trend wherever its own signal says nothing.
        cells = np.arange(len(items))[:, None], items.clip(0)
        together = np.where(HeadTerm(scores.head.numpy()).at(*cells) > 0, TOGETHER, POPULAR)
        reasons = np.where(scores.own.at(*cells) > 0, REPEAT, together)
    else:
        reasons = np.full(items.shape, HISTORY)
    return np.where(falls_back[:, None] & (reasons != SEGMENT), POPULAR, reasons)


def _ranker_reasons(scorer: TwoStages, scores: RankedScores, items: NDArray[np.int64]) -> NDArray[np.str_]:
    """A family is left out by giving it the user's median over some common items.

    Having had an item is the plainest reason, so it comes first wherever it raises the score.
    """
    names, prior = scorer.features.names.items, scorer.features.items.prior
    common = np.linspace(0, min(scorer.catalogue.trained, _AMONG_THE_COMMONEST) - 1, _ORDINARY_ITEMS)
    both = np.concatenate([items.clip(0), np.tile(common.astype(int), (len(items), 1))], axis=1)
    users, pairs, *network = scores.inputs(both)
    # The first stage is a sum of other features, so it is made again from those and from the item's prior.
    pairs[..., names.index(FIRST_STAGE)] = torch.from_numpy(prior[both])
    listed, usual = np.split(
        torch.cat([pairs, *(each[..., None] for each in network)], -1).numpy(), [items.shape[1]], 1
    )

    def scored(features: NDArray[np.float32]) -> NDArray[np.float32]:
        named = {name: features[..., at] for at, name in enumerate(names)}
        features[..., names.index(FIRST_STAGE)] = first_stage_of(named[FIRST_STAGE], named)
        given = torch.from_numpy(features)
        return scores.ranker(users, given[..., : len(names)], *given[..., len(names) :].unbind(-1)).numpy()

    whole, falls = scored(listed.copy()), {}
    for reason, columns in _families(names, len(scorer.features.items.names), bool(network)).items():
        without = listed.copy()
        without[..., columns] = (
            0 if reason == REPEAT else np.median(usual[..., columns], axis=1, keepdims=True)
        )
        applies = listed[..., columns].any(-1) | (reason == POPULAR)
        falls[reason] = np.where(applies, whole - scored(without), -np.inf)
    if REPEAT in falls:
        falls[REPEAT] = np.where(falls[REPEAT] > 0, np.inf, -np.inf)
    return np.array(list(falls))[np.argmax(list(falls.values()), axis=0)]


def _families(names: Sequence[str], of_item: int, has_network: bool) -> dict[str, list[int]]:
    """The columns of each reason. The first `of_item` concern the item alone, and the network's is last."""
    columns = {POPULAR: [*range(of_item), names.index(FIRST_STAGE)]}
    for reason, starts in _FAMILIES.items():
        columns[reason] = [at for at in range(of_item, len(names)) if names[at].startswith(starts)]
    return {reason: at for reason, at in (columns | {HISTORY: [len(names)] * has_network}).items() if at}


def causes(
    signals: Signals,
    users: Sequences,
    rows: NDArray[np.int64],
    items: NDArray[np.int64],
    reasons: NDArray[np.str_],
) -> pa.Array:
    """For each listed item that goes with the user's own or is similar to them: the one that counts most."""
    found = np.full(len(items), -1)
    asked = np.flatnonzero((reasons == TOGETHER) | (reasons == ALIKE))
    likes = like_matrix(users, len(signals.catalogue)) if len(asked) else None
    for place in asked.tolist():
        assert likes is not None
        own = slice(*likes.indptr[rows[place] : rows[place] + 2])
        liked = likes.indices[own]
        ties = (_likeness if reasons[place] == ALIKE else _togetherness)(signals, liked, int(items[place]))
        ties = ties * likes.data[own] * (liked != items[place])
        if ties.max(initial=0) > 0:
            found[place] = liked[ties.argmax()]
    return signals.catalogue.ids.take(pa.array(found, mask=found < 0))


def _togetherness(signals: Signals, liked: NDArray[np.int32], item: int) -> NDArray[np.float32]:
    """By EASE's weights or, for an item that it does not cover, by the nearest neighbours' cosines."""
    ties, ease, knn = np.zeros(len(liked), np.float32), signals.of_users["ease"], signals.of_users["item_knn"]
    assert isinstance(ease, Ease) and isinstance(knn, ItemKnn)
    if item < len(ease.weights):
        covered = liked[liked < len(ease.weights)]
        ties[: len(covered)] = ease.weights[covered, item]
    else:
        covered = liked[liked < len(knn.nearest)]
        ties[: len(covered)] = (knn.similarities[covered] * (knn.nearest[covered] == item)).sum(axis=1)
    return ties


def _likeness(signals: Signals, liked: NDArray[np.int32], item: int) -> NDArray[np.float32]:
    vectors = signals.attributes
    assert vectors is not None
    is_shared = (vectors.codes[liked][:, :, None] == vectors.codes[item]) * vectors.weights[item]
    return vectors.dense[liked] @ vectors.dense[item] + (is_shared.sum(2) * vectors.weights[liked]).sum(1)
