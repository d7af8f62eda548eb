"""The JSON bodies that the server takes, with their limits, and how each becomes a model's answer."""

from typing import TYPE_CHECKING, Annotated, Any, Self

import pyarrow as pa
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, model_validator

from lightning_ccf.core.errors import InputError

if TYPE_CHECKING:
    from lightning_ccf.forecaster.serving.predictor import Forecaster
    from lightning_ccf.recommender.serving.predictor import Recommender

MOST_BYTES = 2**20
_MOST_USERS, _MOST_ROWS, _MOST_IDS, _MOST_RULES = 100, 1000, 10_000, 16
# A cap may take a search for each item of a list.
_MOST_ITEMS, _MOST_CAPPED_ITEMS = 5000, 500

Id = str | int
Cell = str | int | float | bool | None
Ids = Annotated[list[Id], Field(max_length=_MOST_IDS)]
Records = Annotated[list[dict[str, Cell]], Field(max_length=_MOST_IDS)]
_FEW = Field(max_length=_MOST_RULES)
Texts = str | Annotated[list[str], _FEW]
Share = Annotated[float, Field(gt=0, lt=1)]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class RecommendBody(_Body):
    """The arguments of `load(RUN).recommend`. A table is a list of objects, one for each row."""

    users: Id | Annotated[list[Id], Field(min_length=1, max_length=_MOST_USERS)] | None = None
    history: Ids | Records | None = None
    liked: list[bool] | None = None
    basket: Ids | None = None
    features: dict[str, Cell] | None = None
    similar: Id | None = None
    k: int = Field(10, ge=1, le=_MOST_ROWS)
    candidates: Ids | dict[str, Ids] | Records | None = None
    items: Ids | None = None
    exclude: Ids | None = None
    where: Texts | Annotated[dict[str, Cell | list[Cell]], _FEW] | None = None
    boost: Texts | Annotated[dict[str, float], _FEW] | None = None
    at_most: Texts | Annotated[dict[str, int], _FEW] | None = None
    new_only: bool = False
    at: str | int | float | None = None
    explore: float | None = None
    reasons: bool = False

    @model_validator(mode="after")
    def _is_small(self) -> Self:
        named: Any = self.candidates if self.users is None else self.users
        if self.users is None and not isinstance(named, dict):
            named = {each.get("user") for each in named or () if isinstance(each, dict)}
        users = 1 if isinstance(named, Id) else max(len(named), 1)
        most = _MOST_CAPPED_ITEMS if self.at_most else _MOST_ITEMS
        if users > _MOST_USERS or users * self.k > most:
            raise ValueError(
                f"{users:,} lists of {self.k:,} items are too many: this request may ask for {_MOST_USERS} "
                f"lists, and {most:,} items in all"
            )
        return self

    def answer(self, model: "Recommender") -> pa.Table:
        from lightning_ccf.recommender.serving.request import Request

        arguments = dict(self)
        for name in ("history", "candidates"):
            if isinstance(given := arguments[name], list) and given and isinstance(given[0], dict):
                arguments[name] = _table(given)
        return model.answer(Request(**arguments))[1]


class ForecastBody(_Body):
    """The rows to forecast, as a list of objects or an object of columns, and the options of `forecast`."""

    rows: (
        Annotated[list[dict[str, Cell]], Field(min_length=1, max_length=_MOST_ROWS)]
        | dict[str, Annotated[list[Cell], Field(min_length=1, max_length=_MOST_ROWS)]]
    ) = Field(validation_alias=AliasChoices("rows", "input"))
    quantiles: list[Share] = Field([0.05, 0.5, 0.95], min_length=1, max_length=99)
    coverage: Share = 0.9
    randomized: bool = False
    reasons: int = Field(0, ge=0, le=_MOST_RULES)

    @model_validator(mode="after")
    def _is_a_table(self) -> Self:
        if isinstance(self.rows, dict) and len(set(map(len, self.rows.values()))) != 1:
            raise ValueError("the columns of `rows` must be lists of one length")
        return self

    def answer(self, model: "Forecaster") -> pa.Table:
        levels = sorted(set(self.quantiles))
        return model.table(_table(self.rows), levels, self.coverage, self.randomized, self.reasons)


def _table(rows: list[dict[str, Cell]] | dict[str, list[Cell]]) -> pa.Table:
    """A key that a row lacks is a gap. A column of several kinds of value is text, as in a CSV file."""
    if isinstance(rows, list):
        names = dict.fromkeys(name for row in rows for name in row)
        if len(names) * len(rows) > MOST_BYTES:
            raise InputError("The rows have too many different keys. Give each row the same ones.")
        rows = {name: [row.get(name) for row in rows] for name in names}
    columns = {}
    for name, cells in rows.items():
        try:
            columns[name] = pa.array(cells)
        except (pa.ArrowException, OverflowError):
            columns[name] = pa.array([None if cell is None else str(cell) for cell in cells])
    return pa.table(columns)
