"""The `loss.*` keys, and the losses by name. A new one is a file beside this one and a line here."""

from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from lightning_ccf.core.registry import Registry, is_custom
from lightning_ccf.core.section import Section

LOSSES = Registry(
    "loss.name",
    {
        "softmax": "lightning_ccf.recommender.network.losses.softmax:Softmax",
        "sampled_softmax": "lightning_ccf.recommender.network.losses.sampled_softmax:SampledSoftmax",
        "in_batch_softmax": "lightning_ccf.recommender.network.losses.sampled_softmax:SampledSoftmax",
        "pairwise": "lightning_ccf.recommender.network.losses.pairwise:Pairwise",
        "pointwise": "lightning_ccf.recommender.network.losses.pointwise:Pointwise",
        "graded": "lightning_ccf.recommender.network.losses.pointwise:Pointwise",
        "doubly_robust": "lightning_ccf.recommender.network.losses.doubly_robust:DoublyRobust",
    },
    base="lightning_ccf.recommender.network.losses.base:Loss",
)


class LossConfig(Section):
    name: str = Field(
        "auto",
        description="`auto`: `pointwise` where rated items are ranked; else `pairwise` for a backbone whose "
        "score is no dot product; else `softmax` up to 1,000 items, `sampled_softmax` above, and "
        "`in_batch_softmax` from 5,000. Also `graded`, `doubly_robust`, or your own, "
        "as `package.module:Class`.",
    )
    negatives: int = Field(
        512,
        ge=1,
        description="Items that a target competes with in `sampled_softmax` and `in_batch_softmax`.",
    )
    ips: bool = Field(False, description="Weight each target by its inverse propensity, self-normalised.")
    propensity_power: float = Field(
        0.5, ge=0, description="Without `data.propensity`, it is (item's events / the most) to this power."
    )
    propensity_floor: float = Field(0.01, gt=0, le=1, description="Lower propensities are raised to this.")
    options: dict[str, Any] = Field({}, description="Any settings of your own loss.")

    @field_validator("name")
    @classmethod
    def _known(cls, name: str) -> str:
        return LOSSES.checked(name, "auto")

    @model_validator(mode="after")
    def _options_have_a_reader(self) -> Self:
        if self.options and not is_custom(self.name):
            raise ValueError(f"{self.name} takes no options; they are for a loss of your own")
        return self
