"""From the public data sets' own files to ordinary tables, by the `data.*` key that takes each."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

COAT_FILES = (
    "train.ascii",
    "test.ascii",
    "propensities.ascii",
    *(
        f"user_item_features/{side}_features{ending}"
        for side in ("user", "item")
        for ending in (".ascii", "_map.txt")
    ),
)
_AGE_STARTS = (25, 35, 50)
_AGE_BANDS = ("under 25", "25-34", "35-49", "50 and over")
_CRIME_LABELS = 5  # state, county, community, its name, and a cross-validation fold


def movielens(files: Mapping[str, bytes]) -> dict[str, pa.Table]:
    rows = [line.split("|")[:4] for line in files["u.user"].decode("latin-1").splitlines() if line]
    user, age, gender, occupation = zip(*rows, strict=True)
    bands = [_AGE_BANDS[band] for band in np.digitize([int(years) for years in age], _AGE_STARTS)]
    return {"user_groups": pa.table({"user": user, "gender": gender, "age": bands, "occupation": occupation})}


def coat(files: Mapping[str, bytes]) -> dict[str, pa.Table]:
    """The matrices have a row for each user, a column for each item, and 0 for no rating."""
    train, test = _matrix(files["train.ascii"]), _matrix(files["test.ascii"])
    propensities = _matrix(files["propensities.ascii"])[train.nonzero()]
    return {
        "path": _ratings(train).append_column("propensity", pa.array(propensities)),
        "test_path": _ratings(test),
        "user_groups": _categories(files, "user"),
        "item_features": _categories(files, "item"),
    }


def _matrix(content: bytes) -> np.ndarray:
    return np.loadtxt(content.decode().splitlines(), ndmin=2)


def _ratings(matrix: np.ndarray) -> pa.Table:
    users, items = matrix.nonzero()
    return pa.table({"user": users, "item": items, "rating": matrix[users, items]})


def _categories(files: Mapping[str, bytes], side: str) -> pa.Table:
    """One-hot columns named `color:red` become one column `color`, null where none is set."""
    flags = _matrix(files[f"user_item_features/{side}_features.ascii"])
    labels = files[f"user_item_features/{side}_features_map.txt"].decode().strip().splitlines()
    columns: dict[str, np.ndarray] = {}
    for label, is_set in zip(labels, flags.T > 0, strict=True):
        name, value = label.strip().split(":")
        columns.setdefault(name, np.full(len(flags), None))[is_set] = value
    return pa.table({side: np.arange(len(flags)), **columns})


def attribute_names(description: bytes) -> list[str]:
    return re.findall(r"@attribute\s+(\S+)", description.decode("latin-1"))


def crime(files: Mapping[str, bytes]) -> dict[str, pa.Table]:
    rows = [line.split(",") for line in files["communities.data"].decode("latin-1").splitlines() if line]
    columns = list(zip(attribute_names(files["names"]), zip(*rows, strict=True), strict=True))
    complete = {name: np.array(cells, float) for name, cells in columns[_CRIME_LABELS:] if "?" not in cells}
    return {"path": pa.table(complete)}
