import pytest

import lightning_ccf
from tests.nights import EARLY, LATE, QUICK, item_table
from tests.shops import train_shop


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A run with a trained ranker. Its prices are written as a German spreadsheet saves them."""
    folder = tmp_path_factory.mktemp("nightly")
    item_table().to_csv(folder / "priced.csv", index=False, sep=";", decimal=",")
    return train_shop(folder, EARLY, QUICK | {"data.item_features": folder / "priced.csv"})


@pytest.fixture(scope="session")
def updated(shop):
    lightning_ccf.update(shop, data=LATE, out=shop.parent / "updated")
    return shop.parent / "updated"
