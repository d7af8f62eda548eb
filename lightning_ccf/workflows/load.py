"""`load`: a saved model, ready to answer requests."""

from typing import Any

from lightning_ccf.workflows.resolve import Place, open_run


def load(run: Place, *, trust_code: bool = False) -> Any:
    """A run's `Recommender` or `Forecaster`. It imports neither Ray nor Lightning.

    Loading runs no code from the model. A custom backbone is imported only with `trust_code=True`.
    """
    folder, task = open_run(run, trust_code=trust_code)
    return task.load(folder.model, folder.prepared)
