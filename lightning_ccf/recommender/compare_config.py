"""The settings of `lccf compare`."""

from pydantic import Field

from lightning_ccf.core.section import Section


class CompareConfig(Section):
    seeds: int = Field(3, ge=1, description="Training runs of each arm.")
