"""Makes the tables and the figure of docs/ccf-results.md.

    LCCF_DATA_DIR=DATA OMP_NUM_THREADS=1 python -m benchmarks.ccf --work DIR [STUDY]...

The same command again resumes. Processes with the same DIR share the runs of the first six studies.
"""

import argparse
import time
from functools import partial
from pathlib import Path

from benchmarks import ccf_auto, ccf_exploration, ccf_exposure, ccf_real, ccf_simulated
from benchmarks.ccf_closed_loop import closed_loop

_LOGS = ("ml-100k", "lastfm", "movietweetings", "beauty")
STUDIES = {
    "kuairand": ccf_exposure.kuairand,
    "coat-default": ccf_exposure.coat,
    "auto": ccf_auto.auto_and_none,
    "network-alone": ccf_auto.network_alone,
    "coverage": ccf_exploration.coverage,
    "exploration": ccf_exploration.cost_and_gain,
    "choice": ccf_simulated.choice,
    "rivals": ccf_simulated.rivals,
    "map": ccf_simulated.draw_map,
    "closed-loop": closed_loop,
    "coat": ccf_real.coat,
    **{f"accidents-{name}": partial(ccf_real.accidents, name) for name in _LOGS},
    "backbones": ccf_real.backbones,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("studies", nargs="*", help=", ".join(STUDIES))
    arguments = parser.parse_args()
    for study in arguments.studies or STUDIES:
        print(f"\n## {study}", flush=True)
        started = time.process_time()
        STUDIES[study](arguments.work)
        print(f"{time.process_time() - started:.0f} CPU s", flush=True)


if __name__ == "__main__":
    main()
