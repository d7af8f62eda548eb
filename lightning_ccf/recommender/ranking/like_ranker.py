"""The ranker of likes: the chance that a user likes an item if it is shown, whoever would have shown it."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_ccf.recommender.evaluation.config import LIST_LENGTH
from lightning_ccf.recommender.ranking.features import Names
from lightning_ccf.recommender.ranking.ranker import Perceptron

# The features from which the two outputs start: the logits of the item and the user, and the log of the
# item's share of all events.
RATE, GENEROSITY, SHOWN = "rate", "generosity", "shown"
SHOWN_BEFORE = "shown_same"
TERMS = ("constant", "counts", "network", RATE, "exposure")
# A recommender that shows an unlikely item has reasons that the log lacks, so logged rows overrate such
# items. Only randomized rows can tell by how much. This weight was chosen on KuaiRand's and Coat's.
EXPOSURE_WEIGHT = 0.2
_EXPOSURE_LOSS_SHARE = 0.3
# Most of the catalogue is rarely shown, so in a list an item weighs its share to minus this power.
_RARITY_POWER = 0.75


class LikeRanker(Perceptron):
    """One perceptron predicts a like on logged rows (`counts`), and that the log shows the pair at all.

    chance = sigmoid(terms . blend), with `exposure` the log of the chance to be in the old top 10.

    Attributes:
        as_logged: The blend that suits logged rows.
        precision: How firmly the randomized rows so far, and the defaults, hold the `blend`.
        randomized: How many of those rows were no likes, and likes.
    """

    blend: Tensor
    as_logged: Tensor
    precision: Tensor
    randomized: Tensor

    def __init__(self, names: Names) -> None:
        super().__init__(names)
        self.last = nn.Parameter(torch.zeros(self.hidden.out_features, 2))
        self.line = nn.Parameter(torch.zeros(len(names.items), 2))
        self.bias = nn.Parameter(torch.zeros(2))
        self.register_buffer("as_logged", torch.tensor([0.0, 1, 0, 0, 0]))
        self.register_buffer("blend", self.as_logged.clone())
        self.register_buffer("precision", torch.zeros(len(TERMS), len(TERMS), dtype=torch.float64))
        self.register_buffer("randomized", torch.zeros(2, dtype=torch.int64))

    def outputs(self, users: Tensor, items: Tensor, noise: Tensor | float = 0.0) -> tuple[Tensor, Tensor]:
        """Each [U, n]: the logit of a logged like, and the log of the item's share of the user's events."""
        scaled, layer = self.layers(users, items, noise)
        like, share = (scaled @ self.line + layer @ self.last + self.bias).unbind(-1)
        like = like + items[..., self._rate] + users[:, self.names.users.index(GENEROSITY), None]
        return like, share + items[..., self.names.items.index(SHOWN)]

    def loss(self, batch: Mapping[str, Tensor]) -> Tensor:
        """Cross-entropies: of the shown items' likes, and of telling them from the items that were drawn."""
        like, share = self.outputs(batch["users"], batch["items"].float(), batch["noise"])
        shown, odds = batch["gains"], share + batch["log_items"][:, None]
        rarity = shown * (-_RARITY_POWER * batch["items"][..., self.names.items.index(SHOWN)].float()).exp()
        weights = rarity * shown.sum(1, keepdim=True) / rarity.sum(1, keepdim=True)
        of_likes = functional.binary_cross_entropy_with_logits(like, batch["liked"], weights, reduction="sum")
        of_exposure = functional.softplus(-odds) * shown + functional.softplus(odds) * batch["drawn"]
        return of_likes + _EXPOSURE_LOSS_SHARE * of_exposure.sum()

    def terms(self, users: Tensor, items: Tensor, network: Tensor | None = None) -> Tensor:
        """[U, n, TERMS]. The counts stand in for a network that is not served or knows nothing of a user."""
        counts, share = self.outputs(users, items)
        is_new = users[:, self.names.users.index("is_new"), None] > 0
        network = counts if network is None else torch.where(is_new, counts, network)
        # A recommender that avoids repeats says nothing against an item by not showing it again.
        was_shown = items[..., self.names.items.index(SHOWN_BEFORE)] > 0
        share = torch.where(was_shown, share.maximum(items[..., self.names.items.index(SHOWN)]), share)
        exposure = functional.logsigmoid(share + math.log(LIST_LENGTH))
        return torch.stack([torch.ones_like(counts), counts, network, items[..., self._rate], exposure], -1)

    def forward(self, users: Tensor, items: Tensor, network: Tensor | None = None) -> Tensor:
        return (self.terms(users, items, network) @ self.blend).sigmoid()

    def logged(self, users: Tensor, items: Tensor, network: Tensor | None = None) -> Tensor:
        """The chance of a like if the old recommender had chosen the item."""
        return (self.terms(users, items, network) @ self.as_logged).sigmoid()

    def inherit(self, weights: Mapping[str, Tensor]) -> None:
        for name in ("blend", "as_logged", "precision", "randomized"):
            setattr(self, name, weights[name].clone())

    @property
    def _rate(self) -> int:
        return self.names.items.index(RATE)
