"""The contracts that the recommender's components must keep, as functions to call from your own tests.

Each takes a component's name or import path, and further settings as dotted keys. It raises an
AssertionError that says what is broken.
"""

from lightning_ccf.testing.contracts import (
    check_backbone,
    check_constraint,
    check_field,
    check_loss,
    check_rule,
)

__all__ = ["check_backbone", "check_constraint", "check_field", "check_loss", "check_rule"]
