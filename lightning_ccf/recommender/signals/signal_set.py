"""All the signals of one model, counted up to one moment."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.recommender.catalogue import Catalogue
from lightning_ccf.recommender.signals.activity import Activity
from lightning_ccf.recommender.signals.attributes import Attributes
from lightning_ccf.recommender.signals.look_alikes import LookAlikes
from lightning_ccf.recommender.signals.neighbours import Ease, ItemKnn
from lightning_ccf.recommender.signals.rates import Rates
from lightning_ccf.recommender.signals.repeats import Repeats
from lightning_ccf.recommender.signals.segments import Segments
from lightning_ccf.recommender.signals.tastes import Tastes
from lightning_ccf.recommender.signals.terms import HeadTerm, ItemTerm, PairTerm, UserSignal
from lightning_ccf.recommender.signals.trend import Trend

USER_SIGNALS: dict[str, Any] = {"had": Repeats, "item_knn": ItemKnn, "ease": Ease, "segments": Segments}
_OF_ITEMS: dict[str, Any] = {
    "look_alikes": LookAlikes,
    "activity": Activity,
    "attributes": Attributes,
    "tastes": Tastes,
    "rates": Rates,
}
_TREND_FLOOR = 0.1


@dataclass(frozen=True, eq=False)
class Signals:
    """A user signal's terms have names that start with the signal's own."""

    catalogue: Catalogue
    trend: Trend | None = None
    look_alikes: LookAlikes | None = None
    of_users: Mapping[str, UserSignal] = field(default_factory=dict)
    activity: Activity | None = None
    attributes: Attributes | None = None
    tastes: Tastes | None = None
    rates: Rates | None = None

    @cached_property
    def item_terms(self) -> dict[str, ItemTerm]:
        def counted(counts: NDArray[Any]) -> NDArray[Any]:
            return counts if self.look_alikes is None else self.look_alikes.with_lent(counts)

        values = {
            "popularity": np.log1p(counted(np.asarray(self.catalogue.table["likes"]))),
            "new": self.catalogue.events == 0,
        }
        if self.trend is not None:
            # An item without events has no age, and must not pass for the youngest.
            ages = self.trend.ages()
            values["age"] = np.log1p(np.where(values["new"], np.median(ages[~values["new"]]), ages))
            for number, decayed in enumerate(self.trend.decayed):
                values[f"trend:{number}"] = np.log1p(counted(decayed) / _TREND_FLOOR)
        return {name: ItemTerm(each.astype(np.float32)) for name, each in values.items()}

    def user_terms(
        self, history: Sequences, wanted: Collection[str] | None = None
    ) -> dict[str, HeadTerm | PairTerm]:
        """The terms of the signals that have one of the `wanted` terms, or of all."""
        terms: dict[str, HeadTerm | PairTerm] = {}
        for name, signal in self.of_users.items():
            if wanted is None or any(term.startswith(name) for term in wanted):
                terms |= signal.terms(history)
        return terms

    def stored(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """Each signal's settings by its name, and all their arrays as `signal/array`."""
        settings = {name: signal.settings for name, signal in self.of_users.items()}
        arrays = {name: signal.arrays() for name, signal in self.of_users.items()}
        if self.trend is not None:
            settings["trend"] = {"half_lives": self.trend.half_lives, "now": self.trend.now}
            arrays["trend"] = {"decayed": self.trend.decayed, "first_seen": self.trend.first_seen}
        arrays |= {name: each.arrays() for name in _OF_ITEMS if (each := getattr(self, name)) is not None}
        return settings, {
            f"{name}/{key}": each for name, named in arrays.items() for key, each in named.items()
        }

    @classmethod
    def restored(
        cls, catalogue: Catalogue, settings: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]
    ) -> "Signals":
        def part(name: str) -> dict[str, Any]:
            return {key.partition("/")[2]: each for key, each in arrays.items() if key.startswith(f"{name}/")}

        return cls(
            catalogue,
            Trend(**settings["trend"], **part("trend")) if "trend" in settings else None,
            of_users={
                name: kind.restored(settings[name], part(name))
                for name, kind in USER_SIGNALS.items()
                if name in settings
            },
            **{name: kind(**part(name)) for name, kind in _OF_ITEMS.items() if part(name)},
        )
