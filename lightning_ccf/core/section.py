"""The base of every config class."""

from pydantic import BaseModel, ConfigDict

_OTHER_PLACE_KEYS = ("item_features", "user_groups", "recommender", "warm_start")


class Section(BaseModel):
    """Immutable, and unknown keys are refused. Each field's description goes into the reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @classmethod
    def place_keys(cls) -> list[str]:
        """The keys whose values are paths or addresses."""
        return [key for key in cls.model_fields if key.endswith("path") or key in _OTHER_PLACE_KEYS]
