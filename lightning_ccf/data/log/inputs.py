"""Every input of a preparation, opened, and what is known of the result before reading them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lightning_ccf.core.seeds import digest
from lightning_ccf.core.task import InputSummary
from lightning_ccf.data.events.config import HOW_SHOWN
from lightning_ccf.data.events.reader import EventSource, open_events
from lightning_ccf.data.log.config import SIDE_FILES, LogConfig
from lightning_ccf.data.log.side_tables import SideTable, told_of
from lightning_ccf.data.log.splits import split_method
from lightning_ccf.data.reading.config import NO_COLUMN
from lightning_ccf.data.reading.guess import Guess
from lightning_ccf.data.reading.tables.snapshot import Mark

_NOT_SHAPING = {"path", *SIDE_FILES, "truth_path", "dataset", "check_ids"}


@dataclass(frozen=True)
class LogInputs:
    config: LogConfig
    method: str
    main: EventSource
    test: EventSource | None
    item_features: SideTable | None
    user_groups: SideTable | None
    user_features: SideTable | None

    @classmethod
    def open(cls, config: LogConfig) -> "LogInputs":
        main = open_events(config)
        return cls(
            config,
            split_method(config, main.has_time),
            main,
            _open_test_log(config),
            SideTable.open(config, "item_features"),
            SideTable.open(config, "user_groups"),
            SideTable.open(config, "user_features"),
        )

    @property
    def baskets(self) -> bool:
        return self.config.baskets and self.main.has_time and self.method != "leave_one_out"

    @property
    def side_snapshots(self) -> list[Mark]:
        """Of the Delta and Iceberg tables beside the main log."""
        opened = (self.test, self.item_features, self.user_groups, self.user_features)
        return [each.source.snapshot for each in opened if each and each.source.snapshot]

    @property
    def side_fingerprint(self) -> str:
        tables = (self.item_features, self.user_groups, self.user_features)
        return digest([each and each.source.fingerprint for each in tables])

    def summary(self) -> InputSummary:
        opened = (self.main, self.test, self.item_features, self.user_groups)
        # Left out where absent, so that fingerprints made before it existed still match.
        opened += (self.user_features,) if self.user_features else ()  # type: ignore[assignment]
        sources = [each and each.source for each in opened]
        fingerprint = digest([source and source.fingerprint for source in sources])
        return InputSummary(fingerprint, sum(source.size for source in sources if source))

    def guesses(self) -> list[str]:
        guesses = _briefly("Guessed", self.main.guesses)
        if self.test is not None:
            guesses += _briefly(
                "Guessed for the test log", [g for g in self.test.guesses if g not in self.main.guesses]
            )
            if self.test.has_time and not self.main.has_time:
                guesses.append("The test log's times are not used, since the main log has none.")
        for table in (self.item_features, self.user_features, self.user_groups):
            if table is not None:
                guesses += table.guesses
        if not self.main.has_time and self.config.split is None:
            guesses.append("The log has no times, so it is split at random (data.split).")
        if not self.main.has_time and self.method == "leave_one_out":
            guesses.append("The log has no times, so a user's last likes are the last in file order.")
        where = f"the {self.method} split" + (" with data.test_path" if self.test is not None else "")
        return guesses + [
            f"data.{key} has no effect under {where}."
            for key in _unused_keys(self.config, self.method)
            if getattr(self.config, key) != LogConfig.model_fields[key].default
        ]


def shaping_settings(config: LogConfig, method: str, seed: int) -> dict[str, Any]:
    shaping = config.model_dump(mode="json", exclude=_NOT_SHAPING | set(_unused_keys(config, method)))
    settings = {f"data.{key}": value for key, value in shaping.items()} | {"data.split": method}
    settings |= {f"data.{key}": getattr(config, key) and "given" for key in SIDE_FILES}
    return settings | {"seed": seed} if method == "random" else settings


def _unused_keys(config: LogConfig, method: str) -> list[str]:
    if method == "leave_one_out":
        return ["validation_share", "test_share"]
    return ["keep_first_likes"] if config.test_path is None else ["keep_first_likes", "test_share"]


def _open_test_log(config: LogConfig) -> EventSource | None:
    if config.test_path is None:
        return None
    # Propensities describe how the main log was made; a randomized one has no use for them.
    with told_of("data.test_path"):
        unread: dict[str, Any] = dict.fromkeys(HOW_SHOWN, NO_COLUMN) | {"context": [], "outcomes": None}
        return open_events(config.model_copy(update=unread), config.test_path)


def _briefly(opening: str, guesses: Sequence[Guess]) -> list[str]:
    """The guessed values on one line, and a line for each remark."""
    values = " ".join(str(g).removesuffix(f": {g.reason}") for g in guesses if g.value is not None)
    remarks = [str(guess) for guess in guesses if guess.value is None]
    return [f"{opening} (`lccf inspect` says why): {values}", *remarks] if values else remarks
