"""The nightly tutorial's own script and cron line, while its server answers."""

import json
import os
import subprocess
import time

import pandas as pd

from tests.distributed.clusters import wait_until
from tests.manual import blocks_of
from tests.nights import BIN, PAGE, ask, assert_night_passed, serving, tutorials_shop


def test_crons_line_promotes_a_sound_night_and_reports_a_bad_one(lccf, tmp_path, monkeypatch):
    shop = tutorials_shop(lccf, tmp_path, monkeypatch)
    ((_, crontab),) = blocks_of(PAGE, "crontab")
    path, line = crontab.replace("/srv/venv/bin", str(BIN)).replace("/srv", str(shop.parent)).splitlines()
    environment = {"PATH": path.removeprefix("PATH="), "TZ": "UTC", "OMP_NUM_THREADS": "1"}
    environment |= {name: os.environ[name] for name in ["PYTHONPATH"] if name in os.environ}

    def night(events):
        for days in (0, 1):  # Midnight may pass meanwhile.
            events.to_csv(
                shop / time.strftime("inbox/%F.csv", time.gmtime(time.time() - days * 86400)), index=False
            )
        command = line.split(maxsplit=5)[5].replace("\\%", "%")
        return subprocess.run(["/bin/sh", "-c", command], env=environment, capture_output=True, text=True)

    events = pd.read_csv(shop / "inbox/2027-01-01.csv")
    ((_, console), *_) = blocks_of(PAGE, "console")
    body = json.loads(console.split("'")[1])
    with serving(shop / "live") as port:
        bad = night(events.assign(item=events["item"].str.upper()))
        assert (bad.returncode, "only in spelling" in bad.stdout) == (1, True)
        assert ask(port, "/recommend", body).model == "000001"
        sound = night(events)
        assert (sound.returncode, sound.stdout, sound.stderr) == (0, "", "")
        wait_until(lambda: ask(port, "/recommend", body).model == "000002", "the new model", 60)
    assert_night_passed(shop)
