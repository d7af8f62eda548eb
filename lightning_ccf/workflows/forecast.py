"""`lccf forecast`."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from lightning_ccf.core.config_loading import Overrides, flatten, parse_overrides
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.running.forecaster_inputs import (
    DIAL_KEYS,
    check_coverage,
    config_for,
    model_of,
    open_subject,
    opened,
)
from lightning_ccf.running.opening import Place
from lightning_ccf.runtime.engines import engine_for

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

_LEVELS = (0.05, 0.5, 0.95)


def forecast(
    run: Place | None = None,
    overrides: Overrides = (),
    *,
    input: Any = None,
    predictions: Any = None,
    quantiles: Sequence[float] = _LEVELS,
    coverage: float = 0.9,
    randomized: bool = False,
    reasons: int = 0,
    out: Place | None = None,
) -> "pd.DataFrame | str":
    """Beside each row's id: its `median`, an interval `lower` to `upper`, its `mean`, and the `q` columns.

    The interval holds the target with chance `coverage`. A target of yes or no, or one that is often 0, also
    gets `probability`. With `randomized`, or an override that sets the dial, the `q` columns alone depend on
    a draw, which is added as `r`. `reasons` adds so many of each row's strongest features, with their shares.

    `input` is a path, DataFrame, Arrow table or Ray data set of rows for the run's model. `predictions`, in
    place of both, holds another model's forecasts, to which the dial is applied. With `out`, a CSV or
    Parquet file or else a folder for Parquet parts, nothing is held in memory and the address is returned.
    """
    tables: list[pa.Table] = []
    forecast_to(
        tables.append if out is None else Location.of(out),
        run,
        overrides,
        input,
        predictions,
        quantiles,
        coverage,
        randomized,
        reasons,
    )
    if out is not None:
        return str(Location.of(out))
    import pyarrow

    return pyarrow.concat_tables(tables).to_pandas()


def forecast_to(
    sink: "Location | Callable[[pa.Table], None]",
    run: Place | None,
    overrides: Overrides,
    new_rows: Any,
    predictions: Any,
    quantiles: Sequence[float],
    coverage: float,
    randomized: bool,
    reasons: int,
) -> None:
    """`sink` is where to write, or a function that takes each piece of the result in order."""
    from lightning_ccf.data.writing import check_suffix, table_writer

    folder = open_subject("forecast", run, predictions, new_rows)
    if folder and new_rows is None:
        raise InputError("There are no rows to forecast. Add --input FILE.")
    levels = sorted(set(quantiles))
    if not levels or not all(0 < level < 1 for level in levels):
        raise InputError("--quantiles takes levels strictly between 0 and 1, such as 0.1,0.5,0.9.")
    check_coverage(coverage)
    if not isinstance(reasons, int) or reasons < 0:
        raise InputError("--reasons takes a whole number of features, such as 3.")
    changes = flatten(parse_overrides(overrides))
    if "data.time" in changes:
        raise InputError("data.time was settled in training, and has no effect on a forecast. Leave it out.")
    config = config_for(folder, changes)
    randomized = randomized or any(changes.get(key) is not None for key in DIAL_KEYS)
    parts = sink if isinstance(sink, Location) and ("." not in sink.name or sink.is_folder()) else None
    if isinstance(sink, Location) and not parts:
        check_suffix(sink)
    with opened(new_rows if folder else predictions, config) as (source, staged):
        from lightning_ccf.forecaster.serving.columns import Wanted
        from lightning_ccf.forecaster.serving.job import ForecastJob

        wanted = Wanted(levels, coverage, randomized, reasons, config.evaluation)
        if folder:
            job = ForecastJob.of_model(model_of(folder, config), source, config.data, wanted)
        else:
            job = ForecastJob.of_given(source, config, wanted)
        with engine_for(config.scaling, source.size, [*staged, *filter(None, [parts])]) as engine:
            if parts:
                job.write_folder(parts, engine)
                return
            with table_writer(sink) if isinstance(sink, Location) else nullcontext(sink) as write:
                for table in job.tables(engine):
                    write(table)
