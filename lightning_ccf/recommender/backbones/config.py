"""The `backbone.*` keys."""

from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from lightning_ccf.core.registry import is_custom
from lightning_ccf.core.section import Section, as_list
from lightning_ccf.recommender.backbones.registry import BACKBONES
from lightning_ccf.recommender.network.fields.registry import FIELDS
from lightning_ccf.store.migrations.retired import RETIRED_BACKBONES


class BackboneConfig(Section):
    name: str = Field("hybrid", description=BACKBONES.choices)
    dim: int = Field(64, ge=2, description="The size of item vectors and states.")
    max_history: int = Field(50, ge=1, description="The latest events that a score reads; a chunk's length.")
    dropout: float = Field(0.4, ge=0, lt=1, description="Dropout on embedded events and on states.")
    layers: int = Field(1, ge=1, description="Layers of `hybrid`, `gated`, `gru4rec`, `sasrec` and `hstu`.")
    heads: int = Field(2, ge=1, description="Heads of `gated`, `sasrec` and `hstu`.")
    fields: tuple[str, ...] = Field(
        ("rating", "gap", "context"),
        description="What the network reads of an event beside its item and sign, where the log has it. "
        f"Each is {FIELDS.choices[0].lower()}{FIELDS.choices[1:]}",
    )
    options: dict[str, Any] = Field({}, description="Any settings of your own backbone.")

    @field_validator("name")
    @classmethod
    def _known(cls, name: str) -> str:
        return name if name in RETIRED_BACKBONES.names else BACKBONES.checked(name)

    @field_validator("fields", mode="before")
    @classmethod
    def _known_fields(cls, names: Any) -> Any:
        return [FIELDS.checked(str(name)) for name in as_list(names)]

    @model_validator(mode="after")
    def _settings_fit_the_backbone(self) -> Self:
        if self.name in ("sasrec", "hstu") and self.dim % self.heads:
            raise ValueError(f"dim ({self.dim}) must be a multiple of heads ({self.heads})")
        if self.options and not is_custom(self.name):
            raise ValueError(f"{self.name} takes no options; they are for a backbone of your own")
        if (
            self.layers > 1
            and self.name not in ("gru4rec", "sasrec", "hstu", "hybrid", "gated")
            and not is_custom(self.name)
        ):
            raise ValueError(f"{self.name} has no layers to stack; leave layers at 1")
        return self
