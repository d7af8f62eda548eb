"""The base of every config class."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """Immutable, and unknown keys are refused. Each field's description goes into the reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
