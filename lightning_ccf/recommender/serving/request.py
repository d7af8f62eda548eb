"""What a caller asks of a recommender."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lightning_ccf.core.errors import InputError
from lightning_ccf.recommender.serving.filters import Where
from lightning_ccf.recommender.serving.histories import Ids

Boosts = str | Sequence[str] | Mapping[str, float]
Caps = str | Sequence[str] | Mapping[str, int]


@dataclass(frozen=True)
class Request:
    """The arguments of `Recommender.recommend`, which describes them."""

    users: Ids | None = None
    history: Any = None
    liked: Sequence[bool] | None = None
    basket: Ids | None = None
    features: Mapping[str, Any] | None = None
    similar: str | int | None = None
    k: int = 10
    candidates: Any = None
    items: Ids | None = None
    exclude: Ids | None = None
    where: Where | None = None
    boost: Boosts | None = None
    at_most: Caps | None = None
    new_only: bool = False
    at: Any = None
    explore: float | None = None
    reasons: bool = False

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "Request":
        """From a function's arguments, some of which may be for something else."""
        return cls(**{name: arguments[name] for name in cls.__match_args__ if name in arguments})

    def __post_init__(self) -> None:
        if self.k < 1:
            raise InputError(f"k is {self.k}. Ask for at least one item.")
        if self.liked is not None and self.history is None:
            raise InputError("`liked` has a value for each event of `history`. Give that too.")
        if self.at is not None and self.similar is not None:
            raise InputError("An item's nearest items do not depend on the time. Leave out --at.")
        if self.explore is not None and (self.at_most or self.candidates is not None):
            raise InputError(
                "Exploration draws from all allowed items, so it goes with no cap on a category and no given "
                "candidates. Leave one of them out."
            )

    @property
    def has_candidates_by_user(self) -> bool:
        return isinstance(self.candidates, Mapping) or hasattr(self.candidates, "columns")

    @property
    def names_someone(self) -> bool:
        given = (self.users, self.history, self.basket, self.features)
        return self.has_candidates_by_user or any(each is not None for each in given)
