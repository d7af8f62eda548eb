"""How an interaction log is filtered, split and joined with side tables."""

from typing import Literal, Self

from pydantic import Field, model_validator

from lightning_ccf.data.events.config import EventConfig

# The keys of files that preparation stores beside the log.
SIDE_FILES = ("test_path", "item_features", "user_features", "user_groups")


class LogConfig(EventConfig):
    test_path: str | None = Field(
        None, description="A separate (randomized) test log. `path` then gives training and validation only."
    )
    split: Literal["time", "leave_one_out", "random"] | None = Field(
        None,
        description="`time` cuts the whole log at two moments; `leave_one_out` holds out each user's last "
        "two likes. Unset: `time`, or `random` for a log without times.",
    )
    validation_share: float = Field(
        0.1, gt=0, lt=1, description="The share of events for validation, under `time` and `random`."
    )
    test_share: float = Field(
        0.1, ge=0, lt=1, description="The share of events for the test, under `time` and `random`."
    )
    keep_first_likes: int = Field(
        1, ge=0, description="Under `leave_one_out`, how many of each user's first likes stay in training."
    )
    baskets: bool = Field(
        True,
        description="A user's events at one time are a basket, and the order of its lines has no effect. "
        "If false, and under `leave_one_out`, they keep their file order.",
    )
    min_user_events: int = Field(
        1, ge=1, description="Users with fewer events in `path` are left out, and counted as rejected."
    )
    min_item_events: int = Field(
        1, ge=1, description="Likewise for items. The two filters are repeated until both hold."
    )
    check_ids: bool = Field(True, description="Refuse an update whose ids do not look like the log's.")
    item_features: str | None = Field(
        None, description="A table: item ids in the first column, numbers or categories in the others."
    )
    user_features: str | None = Field(
        None, description="Such a table for users. It also serves those who have no history."
    )
    user_groups: str | None = Field(
        None,
        description="A table: user ids in the first column, and labels by which the report is sliced.",
    )
    truth_path: str | None = Field(
        None, description="The `truth` folder of `lccf simulate`, to measure regret against."
    )

    @model_validator(mode="after")
    def _something_is_left_to_train_on(self) -> Self:
        if self.test_path is None and self.validation_share + self.test_share >= 1:
            raise ValueError("validation_share and test_share leave nothing to train on; lower them")
        return self
