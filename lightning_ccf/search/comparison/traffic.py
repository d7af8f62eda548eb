"""The arms' like rates on explored traffic, against the control's."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from lightning_ccf.core.storage import Location
from lightning_ccf.recommender.ccf.compare_config import POPULARITY
from lightning_ccf.recommender.evaluation.shown_days import COLUMNS, FOLDER
from lightning_ccf.recommender.evaluation.traffic import Traffic
from lightning_ccf.recommender.report.exposure import NO_OVERLAP, lead_in_words, traffic_lines
from lightning_ccf.search.comparison.arms import Run


def traffic_of(runs_by_arm: Mapping[str, Sequence[Run]], control: str) -> dict[str, Any] | None:
    """An arm's rate is the mean over its seeds. None where the test rows have no propensities."""
    first = runs_by_arm[control][0]
    if not (of_a_run := first.metrics()["details"]["test"].get("traffic")):
        return None
    traffic = Traffic.restored(of_a_run, with_scorers=False)
    traffic.reference = control
    folders = {arm: [run.folder for run in runs] for arm, runs in runs_by_arm.items()}
    folders[POPULARITY] = [first.folder / f"baselines/{POPULARITY}"]
    # Every run lists the same users in the same order.
    for part in (first.folder / FOLDER / "test").children():
        traffic.add(
            {
                arm: np.mean([_read(each / FOLDER / "test" / part.name) for each in own], 0)
                for arm, own in folders.items()
            }
        )
    return {key: value for key, value in traffic.details().items() if key != "state"}


def traffic_summary(traffic: Mapping[str, Any] | None, control: str) -> list[str]:
    lines = traffic_lines(traffic, {}, control)
    for arm, found in traffic["estimates"].items() if traffic and traffic["estimates"][control] else ():
        if found is None:
            lines.append(f"{arm} {NO_OVERLAP}")
        elif "lead" in found:
            lines.append(f"The control's lead over {arm} is {lead_in_words(found['lead'])}")
    return lines


def _read(file: Location) -> NDArray[np.float64]:
    with file.open() as stream:
        return np.column_stack(pq.read_table(stream, columns=list(COLUMNS)).columns)
