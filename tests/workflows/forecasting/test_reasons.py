import io

import numpy as np
import pandas as pd
import pytest

import lightning_ccf
from lightning_ccf import InputError, forecast
from tests.forecasters import fitted, mixed_table

TRUTHS = {
    "line": lambda t: 2 * t["line"],
    "wave": lambda t: np.sin(2 * t["wave"]),
    "bowl": lambda t: t["bowl"] ** 2,
    "kind": lambda t: t["kind"].map({"usual": 0.0, "low": -1.0, "high": 1.5}),
    "noise": lambda t: 0 * t["noise"],
}


def shares_of(result, count):
    pairs = [
        result[[f"reason_{n}", f"share_{n}"]].set_axis(["name", "share"], axis=1) for n in range(1, count + 1)
    ]
    return pd.concat(pairs).pivot(columns="name", values="share")


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(1, 5))]
)
def test_the_reasons_of_an_additive_table_are_its_terms(tmp_path, seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.uniform(-1.5, 1.5, (4000, 4)), columns=["line", "wave", "bowl", "noise"])
    table["kind"] = random.choice(["usual", "low", "high"], 4000, p=[0.5, 0.25, 0.25])
    table["y"] = sum(term(table) for term in TRUTHS.values()) + random.normal(0, 0.3, 4000)
    defaults = {"forecaster.width": 64, "forecaster.members": 4, "train.max_epochs": 60, "seed": seed}
    fitted(table, tmp_path, defaults)
    typical = table.median(numeric_only=True).to_frame().T.assign(kind="usual")
    shares = shares_of(forecast(tmp_path, input=table[:200], reasons=5), 5)
    errors = {
        name: (shares[name] - term(table[:200]) + term(typical)[0]).abs().mean()
        for name, term in TRUTHS.items()
    }
    print(errors)
    assert max(errors.values()) < 0.1


def test_the_strongest_come_first_and_all_add_up_to_the_distance_from_the_stated_row(
    lccf, forecaster_run, tmp_path
):
    mixed_table(50, seed=3).to_csv(tmp_path / "rows.csv", index=False)
    printed = lccf("forecast", forecaster_run, "--input", tmp_path / "rows.csv", "--reasons", 2)
    result = pd.read_csv(io.StringIO(printed.out))
    total = result[["reference", "share_1", "share_2", "share_others"]].sum(axis=1)
    np.testing.assert_allclose(total, result["mean"], atol=1e-9)
    assert (result["share_1"].abs() >= result[["share_2", "share_others"]].abs().max(axis=1)).all()
    assert result["reason_1"].mode()[0] == "size" and "reason_3" not in result
    stated = dict(
        pair.split("=") for pair in printed.err.split("typical row: ")[1].split(".\n")[0].split(", ")
    )
    typical = lightning_ccf.load(forecaster_run).forecast({name: [value] for name, value in stated.items()})
    np.testing.assert_allclose(result["reference"], typical.mean[0], atol=1e-4)


def test_a_date_is_one_reason_and_exposure_is_none(tmp_path):
    table = mixed_table(600)[["size", "y"]].assign(years=np.linspace(0.5, 2, 600), y=lambda t: t["y"].abs())
    table["sold"] = pd.Timestamp("2022-01-01") + pd.to_timedelta(np.arange(600) % 90, "D")
    fitted(table, tmp_path, {"data.exposure": "years"})
    result = forecast(tmp_path, input=table[::30], reasons=9)
    assert {*result.filter(like="reason_").stack()} == {"size", "sold"}
    assert np.ptp(result["reference"].to_numpy() / table["years"][::30]) < 1e-9
    np.testing.assert_allclose(result.filter(regex="share|reference").sum(axis=1), result["mean"])
    with pytest.raises(InputError, match="whole number"):
        forecast(tmp_path, input=table, reasons=-1)
