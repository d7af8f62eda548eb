"""The `ranker.*` keys."""

from typing import Literal, Self

from pydantic import Field, model_validator

from lightning_ccf.core.section import Section

NETWORK, MIXTURE, POPULARITY = "network", "mixture", "popularity"
Name = Literal["auto", "mixture", "network", "popularity", "trending", "repeat", "item_knn", "ease"]


class RankerConfig(Section):
    name: Name = Field(
        "auto",
        description="What ranks: the `mixture` of network and signals, the `network` alone, or a baseline. "
        "`auto` is the mixture, except where rated items are ranked or signals are off.",
    )
    signals: bool = Field(True, description="Count trend, repeats and neighbours, and score the baselines.")
    ease_items: int = Field(3000, ge=2, description="How many of the commonest items `ease` covers.")

    @model_validator(mode="after")
    def _has_what_it_needs(self) -> Self:
        if not self.signals and self.name not in ("auto", NETWORK, POPULARITY):
            raise ValueError(f"name={self.name} needs a model that was trained with ranker.signals=true")
        return self
