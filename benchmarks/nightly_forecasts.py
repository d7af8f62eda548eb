"""How often the gate refuses a forecaster's sound and spoiled runs, on tables of daily figures."""

import shutil
import sys

import numpy as np
import pandas as pd

import lightning_ccf
from benchmarks.markdown import header, row
from benchmarks.next_month import read_table

_DAYS, _WEEK = 28, 7
_KEYS = {"data.time": "date", "logging.tensorboard": False}
_KINDS = ("Sound update", "Update in cents", "Update of zeros", "Sound new run", "New run, shuffled")


def refusals(work):
    """The harm is the highest ratio of a passed run's error in the next week to the current model's."""
    header("Refused", *_KINDS, "Worst harm, sound", "Worst harm, spoiled")
    for name in ("groceries", "seasons"):
        shutil.rmtree(folder := work / f"forecasts-{name}", ignore_errors=True)
        found = pd.DataFrame(_nights(read_table(name, 0), folder), columns=["kind", "harm"])
        counts = [found["harm"][found["kind"] == kind].isna() for kind in _KINDS]
        harms = found["harm"].groupby(~found["kind"].str.startswith("Sound")).max()
        row(name, *(f"{each.sum()} of {len(each)}" for each in counts), *(f"{each:.2f}" for each in harms))


def _nights(table, folder):
    """Each kind of run, and its harm unless it was refused. Only the sound updates are really promoted."""
    days, live = np.unique(table["date"])[-_DAYS - _WEEK : -_WEEK], folder / "live"
    lightning_ccf.train("forecaster", _KEYS, data=table[table["date"] < days[0]], out=folder / "first")
    lightning_ccf.promote(folder / "first", to=live)
    since = days[0]
    for night, day in enumerate(days):
        known = table[table["date"] <= day]
        ahead = table[table["date"].between(day, day + np.timedelta64(_WEEK, "D"), "right")]
        # A refused night's rows come again.
        sent = known[known["date"] >= since]
        if night % _WEEK == _WEEK - 1:
            for kind, factor in zip(_KINDS[1:3], (100, 0), strict=True):
                spoiled = sent.assign(y=sent["y"] * np.where(sent["date"] == day, factor, 1))
                lightning_ccf.update(live, data=spoiled, out=folder / f"{night}-{factor}")
                yield kind, _harm(folder / f"{night}-{factor}", live, ahead, for_real=False)
            shuffled = known.assign(y=np.random.default_rng(night).permutation(known["y"]))
            for kind, rows in zip(_KINDS[3:], (known, shuffled), strict=True):
                lightning_ccf.train("forecaster", _KEYS | {"seed": night}, data=rows, out=folder / "anew")
                yield kind, _harm(folder / "anew", live, ahead, for_real=False)
                shutil.rmtree(folder / "anew")
        lightning_ccf.update(live, data=sent, out=folder / str(night))
        harm = _harm(folder / str(night), live, ahead, for_real=True)
        since = since if np.isnan(harm) else day + np.timedelta64(1, "D")
        yield _KINDS[0], harm


def _harm(run, live, ahead, for_real):
    own, current = (
        np.abs(lightning_ccf.forecast(each, input=ahead)["mean"] - ahead["y"].to_numpy()).mean()
        for each in (run, live)
    )
    if not for_real:
        shutil.rmtree(copy := live.with_name("copy"), ignore_errors=True)
        live = shutil.copytree(live, copy)
    try:
        lightning_ccf.promote(run, to=live)
    except lightning_ccf.LccfError as error:
        if error.exit_status != 3:
            raise
        print(error, file=sys.stderr)
        return np.nan
    return own / current
