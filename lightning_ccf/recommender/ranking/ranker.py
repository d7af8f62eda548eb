"""The learned ranker's weights, and the loss that they are fitted by."""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_ccf.recommender.ranking.config import FIRST_STAGE
from lightning_ccf.recommender.ranking.features import Names

_WIDTH = 64
# Features are logs or shares. One that hardly varies must not be blown up, or one user could rule it.
_LEAST_SPREAD = 0.2
# An untrained ranker keeps the first stage's order, at about the scale of a trained one.
FIRST_STAGE_WEIGHT = 3.0
# The blend weighs the network's score and these features anew, by an amount that follows those of the user.
_BLENDED, _BLENDED_BY = ("popularity", "had"), ("events", "idle")


class Scale(nn.Module):
    """Standardises features. One beyond the range of the training lists counts as that range's end."""

    ends: Tensor
    moments: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("ends", torch.tensor([[-1e4], [1e4]]).repeat(1, count))
        self.register_buffer("moments", torch.tensor([[0.0], [1.0]]).repeat(1, count))

    def fit(self, rows: Tensor) -> None:
        self.ends = torch.stack([rows.amin(0), rows.amax(0)])
        self.moments = torch.stack([rows.mean(0), 1 / (rows.std(0) + _LEAST_SPREAD)])

    def forward(self, values: Tensor) -> Tensor:
        return (
            torch.minimum(torch.maximum(values, self.ends[0]), self.ends[1]) - self.moments[0]
        ) * self.moments[1]


class Perceptron(nn.Module):
    """The layers with which a ranker reads the features `users` [U, Fu] and `items` [U, n, Fi]."""

    def __init__(self, names: Names) -> None:
        super().__init__()
        self.names = names
        self.user_scale, self.item_scale = Scale(len(names.users)), Scale(len(names.items))
        self.of_users = nn.Linear(len(names.users), _WIDTH)
        self.of_items = nn.Linear(len(names.items), _WIDTH, bias=False)
        self.hidden = nn.Linear(_WIDTH, _WIDTH // 2)

    @classmethod
    def from_weights(cls, names: Names, weights: Mapping[str, Tensor] | None) -> Self:
        """A frozen ranker. Without `weights` it is untrained."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            ranker = cls(names)
        if weights is not None:
            ranker.load_state_dict(weights)
        return ranker.eval().requires_grad_(False)

    def layers(self, users: Tensor, items: Tensor, noise: Tensor | float) -> tuple[Tensor, Tensor]:
        """The standardised `items`, and the last layer. `noise` is added to the standardised `users`."""
        items = self.item_scale(items)
        layer = self.of_items(items) + self.of_users(self.user_scale(users) + noise)[:, None]
        return items, functional.silu(self.hidden(functional.silu(layer)))


class Ranker(Perceptron):
    """Scores candidates by what a user will like next, from their features and the network's scores.

    score = counts + terms . blend . context, where `counts` is the perceptron's score.
    """

    blend: Tensor

    def __init__(self, names: Names) -> None:
        super().__init__(names)
        self.last = nn.Parameter(torch.zeros(_WIDTH // 2))
        self.line = nn.Parameter(torch.zeros(len(names.items)))
        self._terms = [names.items.index(name) for name in _BLENDED if name in names.items]
        self._context = [names.users.index(name) for name in _BLENDED_BY if name in names.users]
        self.register_buffer("blend", torch.zeros(2 + len(self._terms), 1 + len(self._context)))

    def counts(self, users: Tensor, items: Tensor, noise: Tensor | float = 0.0) -> Tensor:
        """The scores [U, n] without the network."""
        first_stage = items[..., self.names.items.index(FIRST_STAGE)]
        items, layer = self.layers(users, items, noise)
        return FIRST_STAGE_WEIGHT * first_stage + items @ self.line + layer @ self.last

    def loss(self, batch: Mapping[str, Tensor]) -> Tensor:
        scores = self.counts(batch["users"], batch["items"].float(), batch["noise"])
        return list_loss(scores, batch["gains"], batch["log_weights"])

    def inherit(self, weights: Mapping[str, Tensor]) -> None:
        """Take another ranker's blend. An update may begin or cease to rank own items, whose term is last."""
        self.blend[: len(weights["blend"])] = weights["blend"][: len(self.blend)]

    def terms(self, counts: Tensor, network: Tensor, items: Tensor) -> Tensor:
        """[U, n, terms]: what the blend weighs."""
        return torch.cat([counts[..., None], network[..., None], items[..., self._terms]], -1)

    def context(self, users: Tensor) -> Tensor:
        """[U, contexts]: what the blend's weights follow. It is 0 for a user without history."""
        context = functional.pad(self.user_scale(users)[:, self._context], (1, 0), value=1.0)
        return context * (1 - users[:, self.names.users.index("is_new"), None])

    def forward(self, users: Tensor, items: Tensor, network: Tensor | None = None) -> Tensor:
        counts = self.counts(users, items)
        if network is None:
            return counts
        return blended(self.terms(counts, network, items), self.context(users), self.blend)


def blended(terms: Tensor, context: Tensor, blend: Tensor) -> Tensor:
    # For users unlike the validation ones, a line in the context could turn either score upside down.
    lowest = torch.tensor([-1.0, 0.0, *[-1e4] * (len(blend) - 2)])
    return terms[..., 0] + (terms @ (context @ blend.T).clamp(min=lowest)[..., None])[..., 0]


def list_loss(scores: Tensor, gains: Tensor, log_weights: Tensor) -> Tensor:
    """The sum over liked items of gain * log(1 + sum over the list's other items of w e^(theirs - its)).

    All are [lists, n], and `gains` is 0 for an item that was not liked. An item stands for w others, and
    padding has a very low `log_weights`. Unlike in a softmax, liked items do not compete with each other.
    """
    others = (scores + log_weights).masked_fill(gains > 0, -1e4).logsumexp(1, keepdim=True)
    return (functional.softplus(others - scores) * gains).sum()
