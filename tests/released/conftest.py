import pytest


@pytest.fixture(autouse=True)
def _no_plots(monkeypatch):
    """Drawing a report's plots takes several times as long as these runs train."""
    monkeypatch.setattr("lightning_ccf.report.plots.to_svg", lambda plot: b"")
