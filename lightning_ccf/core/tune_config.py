"""The settings of `lccf tune`."""

from pydantic import Field

from lightning_ccf.core.section import Section


class TuneConfig(Section):
    trials: int = Field(12, ge=1, description="Trials in the search, the control included.")
