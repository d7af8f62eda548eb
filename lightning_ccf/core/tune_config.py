"""The settings of `lccf tune`."""

from typing import Any

from pydantic import Field, field_validator

from lightning_ccf.core.section import Section


class TuneConfig(Section):
    trials: int = Field(12, ge=1, description="Trials in the search, the control included.")
    space: str | dict[str, Any] | None = Field(
        None,
        description="A shipped search space's name, a YAML file, or the space itself. Unset: the task's.",
    )
    fixed: tuple[str, ...] = Field((), description="Keys of the space that keep the config's value.")
    limit: float | None = Field(
        None,
        description="The most that the space's limited metric may be: for the forecaster, the error of the "
        "worst 20% of the rows. Unset: the space's own.",
    )
    parallel: int | None = Field(None, ge=1, description="Trials at once on Ray. Unset: as many as fit.")
    searcher: str | None = Field(
        None, description="`module:name` of a class or function that makes a Ray Tune searcher. Unset: TPE."
    )
    scheduler: str | None = Field(
        None, description="The same for a Ray Tune scheduler. Unset: the space's successive halving."
    )

    @field_validator("fixed", mode="before")
    @classmethod
    def _commas_make_a_list(cls, keys: Any) -> Any:
        return keys.split(",") if isinstance(keys, str) else keys
