"""The do-expectation: a score averaged over the observed history and counterfactual ones."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.recommender.network.batching.ragged import owners
from lightning_ccf.recommender.network.losses.config import LOSSES
from lightning_ccf.recommender.ranking.scorers import Scores, item_blocks

EARLIER = "earlier"


@dataclass(frozen=True)
class DoExpectation:
    """P(v | do) = alpha P(v | x) + (1 - alpha) / n * sum_i P(v | x'_i), for `n` edits x' by `rule`.

    P is a softmax over the items that could be recommended, or else a sigmoid. Under the rule EARLIER,
    the x' are all the beginnings of x, and the network's states are averaged in place of P.
    """

    alpha: float
    n: int
    rule: str
    softmax: bool
    exclude_seen: bool = True
    options: Any = None
    # Whether a sigmoid's mean is given as its logit, and not as its log.
    as_logit: bool = False

    @classmethod
    def of(cls, config: RecommenderConfig, loss: str, is_kept: bool = False) -> "DoExpectation | None":
        """None for the plain score. `is_kept` says that `auto` chose the do-expectation for this model."""
        wanted, constraint = config.evaluation, config.constraint
        if wanted.do_alpha is None:
            return IN_ONE_PASS if is_kept else None
        if wanted.do_alpha == 1:
            return None
        softmax = LOSSES.load(loss).is_softmax
        return cls(
            wanted.do_alpha,
            wanted.do_n,
            wanted.do_rule or constraint.rule,
            softmax,
            wanted.excludes_seen,
            constraint.options,
        )


IN_ONE_PASS = DoExpectation(0.0, 1, EARLIER, False)


class ExpectedScores:
    """The log of the do-expectation. `parts` score the observed history, and then each edit."""

    def __init__(self, do: DoExpectation, parts: list[Scores], history: Sequences, items: int) -> None:
        self._do, self._parts = do, parts
        self.block_items = max(1, parts[0].block_items // len(parts))
        seen = history if do.exclude_seen else history.only(history.items < 0)
        totals = [self._log_total(part, seen, items) if do.softmax else 0.0 for part in parts]
        shares = torch.tensor([do.alpha] + [(1 - do.alpha) / do.n] * do.n).log().tolist()
        self._offsets = [share - total for share, total in zip(shares, totals, strict=True)]

    def against(self, items: slice | Tensor) -> Tensor:
        return self._mixed([part.against(items).T for part in self._parts], slice(None)).T.contiguous()

    def paired(self, rows: Tensor, items: Tensor) -> Tensor:
        return self._mixed([part.paired(rows, items) for part in self._parts], rows)

    def _mixed(self, scores: list[Tensor], rows: slice | Tensor) -> Tensor:
        """Users come last in each of the `scores`."""
        logs = [
            each + offset[rows] if self._do.softmax else torch.nn.functional.logsigmoid(each) + offset
            for each, offset in zip(scores, self._offsets, strict=True)
        ]
        mixed = torch.stack(logs).logsumexp(0)
        return mixed.exp().logit(1e-6) if self._do.as_logit and not self._do.softmax else mixed

    def _log_total(self, scores: Scores, seen: Sequences, items: int) -> Tensor:
        rows, totals = owners(seen), []
        for block in item_blocks(items, scores.block_items):
            values, inside = scores.against(block), (seen.items >= block.start) & (seen.items < block.stop)
            values[rows[inside], seen.items[inside] - block.start] = -math.inf
            totals.append(values.logsumexp(1))
        # A user who has seen every item has nothing to share out.
        return torch.stack(totals).logsumexp(0).nan_to_num(neginf=0.0)


def last_and_earlier(states: Tensor, last: Tensor) -> tuple[Tensor, Tensor]:
    """From `states` [U, L, D]: each user's at the position `last` [U], and the mean of those up to it.

    A state counts by the number of events that it has read, since a short history says little of taste.
    """
    events = torch.arange(1, states.shape[1] + 1, device=states.device)
    weights = (events * (events <= last[:, None] + 1)).to(states.dtype)
    mean = ((weights / weights.sum(1, keepdim=True))[:, None] @ states)[:, 0]
    return states.gather(1, last[:, None, None].expand(-1, 1, states.shape[2]))[:, 0], mean
