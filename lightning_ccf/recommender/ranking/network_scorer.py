"""The network's scores for users' histories."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lightning_ccf.core.seeds import mix
from lightning_ccf.core.tensors import to_device
from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.recommender.catalogue import Catalogue
from lightning_ccf.recommender.ccf.config import RULES
from lightning_ccf.recommender.ccf.do_expectation import (
    EARLIER,
    DoExpectation,
    ExpectedScores,
    last_and_earlier,
)
from lightning_ccf.recommender.ccf.nearest import nearest_others
from lightning_ccf.recommender.ccf.rules import Edit, Rule, Shuffle
from lightning_ccf.recommender.network.batching.ragged import windows
from lightning_ccf.recommender.network.fields.field_set import Values
from lightning_ccf.recommender.network.model import RecommenderModel, look_up
from lightning_ccf.recommender.ranking.scorers import Scores, block_items
from lightning_ccf.recommender.ranking.sharing import shared

_USERS_ENCODED_AT_ONCE = 128


@dataclass(frozen=True)
class _Latest:
    """Each user's latest events on known items, as [users, L]. `index` points into the whole history."""

    items: NDArray[np.int64]
    fields: Values
    lengths: NDArray[np.int64]
    index: NDArray[np.int64]
    real: NDArray[np.bool_]


class ModelScorer:
    """Scores items by the network, from each user's latest events on known items, or else by popularity."""

    def __init__(
        self,
        model: RecommenderModel,
        catalogue: Catalogue,
        do: DoExpectation | None = None,
        rows: Callable[[], Any] | None = None,
    ) -> None:
        """`rows` gives all items' rows, or their stand-in where no one device holds them."""
        self.model, self.catalogue = model, catalogue
        # The share of the earlier histories in a state, or else a do-expectation that takes several passes.
        self.earlier, self.do = (1 - do.alpha, None) if do and do.rule == EARLIER else (0.0, do)
        self._make_rows = rows or (lambda: model.item_rows().detach())

    @cached_property
    def rows(self) -> Tensor:
        """Made on first use, which for a network that is not served may never come."""
        with torch.no_grad():
            return self._make_rows()

    @cached_property
    def popularity(self) -> Tensor:
        return torch.from_numpy(self.catalogue.log_popularity).to(self.rows.device)

    @cached_property
    def _nearest(self) -> Callable[[], Any]:
        rows = self.rows
        return cache(lambda: nearest_others(rows[:, :-1]))

    def falls_back(self, history: Sequences) -> NDArray[np.bool_]:
        return ~self.catalogue.knows_an_event(history)

    @shared
    def scores(self, history: Sequences) -> Scores:
        latest = self._latest(history)
        last, earlier = self._states(latest.items, latest.fields, latest.lengths - 1)
        cold = latest.lengths == 0
        observed = NetworkScores(self, last.lerp(earlier, self.earlier) if self.earlier else last, cold)
        if self.do is None:
            return observed
        rule = self._rule(self.do.rule, self.do.options)
        edited = [
            NetworkScores(self, self._edited_states(latest, rule, slot), cold) for slot in range(self.do.n)
        ]
        return ExpectedScores(self.do, [observed, *edited], history, len(self.catalogue))

    def without_and_with_do(self, history: Sequences) -> list[Scores]:
        """The plain scores, and those of the one-pass do-expectation, which cost nothing more."""
        latest = self._latest(history)
        states = self._states(latest.items, latest.fields, latest.lengths - 1)
        return [NetworkScores(self, each, latest.lengths == 0) for each in states]

    def with_one_edit(self, history: Sequences) -> Sequences:
        """Give a random item to one of the events that the network reads. Equal histories get equal edits."""
        latest, items = self._latest(history), history.items.copy()
        edit = _edit(latest, self._rule("replace_random"), slot=-1)
        items[latest.index[latest.real]] = edit.items[latest.real]
        return replace(history, items=items)

    def _rule(self, name: str, options: dict | None = None) -> Rule:
        kind = Shuffle if name == "shuffle" else RULES.load(name)
        return kind(0.0, self.catalogue.trained, self._nearest, options or {})

    def _latest(self, history: Sequences) -> _Latest:
        fields, is_known = self.model.fields.set, history.items < len(self.catalogue)
        offsets = np.concatenate([[0], np.cumsum(is_known)])[history.offsets]
        lengths = np.minimum(np.diff(offsets), self.model.backbone.config.max_history)
        among_known, real = windows(offsets[1:] - lengths, lengths, max(1, int(lengths.max(initial=0))))
        index = np.append(np.flatnonzero(is_known), 0)[among_known]
        items = np.where(real, np.append(history.items, 0)[index], 0).astype(np.int64)
        return _Latest(
            items, fields.windows(fields.added_to(history).fields, index, real), lengths, index, real
        )

    def _edited_states(self, latest: _Latest, rule: Rule, slot: int) -> Tensor:
        edit, users = _edit(latest, rule, slot), np.arange(len(latest.items))
        items, fields = edit.items, edit.field_values(self.model.fields.set, latest.items, latest.fields)
        # Where the only event cannot be edited, it stays at position 0 and the observed history counts.
        last = edit.ends[users, np.maximum(latest.lengths - 1, 0)]
        if rule.single_events:
            fields = {name: values[users, last, None] for name, values in fields.items()}
            items, last = items[users, last, None], np.zeros_like(last)
        return self._states(items, fields, last)[0]

    @torch.no_grad()
    def _states(self, items: NDArray[np.int64], fields: Values, last: NDArray[np.int64]) -> Tensor:
        """[2, users, D], as `last_and_earlier` gives them."""
        last, share = np.maximum(last, 0), self.model.share
        if share.ranks == 1:
            return self._by_length(self.rows, items, fields, last)
        # With a sharded table all ranks get the same users. They fetch the rows once, and divide the users.
        wanted, places = np.unique(items, return_inverse=True)
        rows = self.rows.index_select(0, torch.from_numpy(wanted).to(self.rows.device))
        states, own = rows.new_zeros(2, len(last), rows.shape[1] - 1), slice(share.rank, None, share.ranks)
        if len(last[own]):
            values = {name: each[own] for name, each in fields.items()}
            states[:, own] = self._by_length(rows, places[own], values, last[own])
        torch.distributed.all_reduce(states)
        return states

    def _by_length(
        self, rows: Tensor, items: NDArray[np.int64], fields: Values, last: NDArray[np.int64]
    ) -> Tensor:
        if len(last) <= _USERS_ENCODED_AT_ONCE or rows.device.type != "cpu":
            return self._encoded(rows, items, fields, last)
        # Users with histories of like length share a pass, which then has little padding.
        order, parts = np.argsort(last, kind="stable"), []
        for users in np.array_split(order, -(-len(order) // _USERS_ENCODED_AT_ONCE)):
            cells = (users, slice(last[users[-1]] + 1))
            own = {name: values[cells] for name, values in fields.items()}
            parts.append(self._encoded(rows, items[cells], own, last[users]))
        return torch.cat(parts, 1)[:, torch.from_numpy(np.argsort(order))]

    def _encoded(
        self, rows: Tensor, items: NDArray[np.int64], fields: Values, last: NDArray[np.int64]
    ) -> Tensor:
        arrays = {"items": items, "fields": fields, "last": last}
        moved: dict = to_device(arrays, self.rows.device)
        events = self.model.embed(rows, moved["items"], moved["fields"])
        return torch.stack(last_and_earlier(self.model.backbone.encode(events), moved["last"]))


def _edit(latest: _Latest, rule: Rule, slot: int) -> Edit:
    # Keyed by the history and not by the user, so that equal histories get equal scores.
    words = np.where(latest.real, mix(latest.items, np.arange(latest.items.shape[1])), 0)
    return rule(latest.items, latest.lengths, mix(words.sum(axis=1, dtype=np.uint64), slot))


class NetworkScores:
    """The network's scores for a block of `states` [users, D]. `cold` users have no event that it knows."""

    def __init__(self, scorer: ModelScorer, states: Tensor, cold: NDArray[np.bool_]) -> None:
        self._scorer, self.states = scorer, states
        self._cold = torch.from_numpy(cold).to(states.device) if cold.any() else None
        self.block_items = block_items(len(states), scorer.model.floats_per_score, states.device.type)

    @property
    def has_cold_user(self) -> bool:
        return self._cold is not None

    def of_users(self, chosen: NDArray[np.bool_]) -> "NetworkScores":
        cold = np.zeros_like(chosen) if self._cold is None else self._cold.cpu().numpy()
        return NetworkScores(self._scorer, self.states[torch.from_numpy(chosen)], cold[chosen])

    @torch.no_grad()
    def against(self, items: slice | Tensor) -> Tensor:
        scores = self._scorer.model.score_all(self.states, self._scorer.rows[items])
        if self._cold is not None:
            scores[self._cold] = self._scorer.popularity[items].to(scores.dtype)
        return scores

    @torch.no_grad()
    def paired(self, rows: Tensor, items: Tensor) -> Tensor:
        rows, items = rows.to(self.states.device), items.to(self.states.device)
        scores = self._scorer.model.score_pairs(self.states[rows], look_up(self._scorer.rows, items))
        return (
            scores if self._cold is None else scores.where(~self._cold[rows], self._scorer.popularity[items])
        )
