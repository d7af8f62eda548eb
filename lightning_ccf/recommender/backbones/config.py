"""The `backbone.*` keys."""

from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from lightning_ccf.core.registry import is_custom
from lightning_ccf.core.section import Section, as_list
from lightning_ccf.recommender.backbones.registry import BACKBONES
from lightning_ccf.recommender.network.fields.registry import FIELDS
from lightning_ccf.store.migrations.retired import RETIRED_BACKBONES

# The default, and the only one whose size follows the log's.
SIZED_BACKBONE = "gated"


class BackboneConfig(Section):
    """What a backbone is built from."""

    name: str = Field(SIZED_BACKBONE, description=BACKBONES.choices)
    dim: int = 64
    max_history: int = 50
    dropout: float = 0.4
    layers: int = 1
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
        if self.name in ("sasrec", "hstu") and (self.dim or 64) % self.heads:
            raise ValueError(f"dim ({self.dim or 64}) must be a multiple of heads ({self.heads})")
        if self.options and not is_custom(self.name):
            raise ValueError(f"{self.name} takes no options; they are for a backbone of your own")
        if (
            (self.layers or 1) > 1
            and self.name not in ("gru4rec", "sasrec", "hstu", "hybrid", "gated")
            and not is_custom(self.name)
        ):
            raise ValueError(f"{self.name} has no layers to stack; leave layers at 1")
        return self


def _open(name: str, description: str, **limits: Any) -> Any:
    usual = BackboneConfig.model_fields[name].default
    unset = f"Unset: from the log's size for `{SIZED_BACKBONE}`, else {usual}."
    return Field(None, description=f"{description} {unset}", **limits)


class BackboneKeys(BackboneConfig):
    """The same as a user gives it, with the sizes left open until the log is known."""

    dim: int | None = _open("dim", "The size of item vectors and states.", ge=2)  # type: ignore[assignment]
    max_history: int | None = _open(  # type: ignore[assignment]
        "max_history", "The latest events that a score reads; a chunk's length.", ge=1
    )
    dropout: float | None = _open(  # type: ignore[assignment]
        "dropout", "Dropout on embedded events and on states.", ge=0, lt=1
    )
    layers: int | None = _open(  # type: ignore[assignment]
        "layers", "Layers of `gated`, `hybrid`, `gru4rec`, `sasrec` and `hstu`.", ge=1
    )

    def filled(self, sizes: BackboneConfig | None = None) -> BackboneConfig:
        """These keys, and for the unset ones those of `sizes`."""
        return (sizes or BackboneConfig()).model_copy(update={k: v for k, v in self if v is not None})
