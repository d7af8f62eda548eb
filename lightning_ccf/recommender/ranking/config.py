"""The `ranker.*` keys."""

import re
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from lightning_ccf.core.section import Section
from lightning_ccf.data.events.dates import DAY

LEARNED, NETWORK, POPULARITY, BOOSTING = "learned", "network", "popularity", "boosting"
# A model that has no learned ranker serves its stored weighted sum under this name.
MIXTURE = "mixture"
# The learned ranker's parts: the first stage's order, the ranker without the network, and the ranker of
# likes without its correction for exposure.
PARTS = FIRST_STAGE, COUNTS, AS_LOGGED = "first_stage", "counts", "as_logged"
# The baseline that adds the logits of an item's and a user's rates of likes.
LIKE_RATES = "like_rates"
NEXT = "next"
# The keys that only the training of the learned ranker reads.
RATES = {"learning_rate", "weight_decay"}
UNITS = {"w": 7 * DAY, "d": DAY, "h": DAY // 24, "min": DAY // 1440}
Name = Literal[
    "auto", "learned", "mixture", "network", "popularity", "trending", "repeat", "item_knn", "ease"
]
_DURATION = re.compile(rf"(\d*\.?\d+) ?({'|'.join(UNITS)})")


class RankerConfig(Section):
    name: Name = Field(
        "auto",
        description="What ranks: the `learned` ranker, the `network` alone, or a baseline. `auto` is the "
        "learned ranker, unless signals are off. `mixture` means the same.",
    )
    horizon: str | None = Field(
        None,
        description="What the lists are for: a user's `next` visit, or a window such as `7d` (or `w`, `h`, "
        "`min`). Unset: as long as the validation rows last; `next` under `leave_one_out`.",
    )
    signals: bool = Field(True, description="Count trend, repeats and neighbours, and score the baselines.")
    ease_items: int = Field(3000, ge=2, description="How many of the commonest items `ease` covers.")
    learning_rate: float = Field(0.007, gt=0, description="The learned ranker's first rate. It falls to 0.")
    weight_decay: float = Field(0.3, ge=0, description="The learned ranker's weight decay.")

    @field_validator("horizon", mode="before")
    @classmethod
    def _next_or_a_duration(cls, value: Any) -> str | None:
        if value is None:
            return None
        text = str(value).strip().lower()
        if text != NEXT and not _nanoseconds(text):
            raise ValueError(
                f"{value!r} is no horizon; write next, or a duration such as 2w, 7d, 12h or 30min"
            )
        return text

    @property
    def window(self) -> int | None:
        """The horizon in nanoseconds, if it is a duration."""
        return _nanoseconds(self.horizon or "")

    @model_validator(mode="after")
    def _has_what_it_needs(self) -> Self:
        if not self.signals and self.name not in ("auto", NETWORK, POPULARITY):
            raise ValueError(f"name={self.name} needs a model that was trained with ranker.signals=true")
        return self


def _nanoseconds(text: str) -> int | None:
    return round(float(parts[1]) * UNITS[parts[2]]) if (parts := _DURATION.fullmatch(text)) else None


def spelled(window: float) -> str:
    """A duration as `ranker.horizon` takes it, to three figures."""
    unit = next((name for name in ("d", "h") if window >= UNITS[name]), "min")
    return f"{float(f'{window / UNITS[unit]:.3g}'):g}{unit}"
