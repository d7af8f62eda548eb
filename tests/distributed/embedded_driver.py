"""Trains the toy job on an embedded Ray until it is interrupted, and prints a line when it is under way."""

import json
import os
import sys

import ray

from lightning_ccf.runtime.engines import engine_for
from tests.distributed.toy_job import toy_job

# What reaches each daemon is noted. Whatever that is, the daemon then gets the tests' own quiet settings,
# so that a fault in the product fails the test and still sends nothing.
handed = {}
start_process = ray._private.services.start_ray_process


def noting(command, process_type, *arguments, env_updates=None, **options):
    settings = {**os.environ, **(env_updates or {})}
    marker = os.path.join(settings["HOME"], "ray_bootstrap_config.yaml")
    handed[process_type] = {"settings": settings, "has_marker": os.path.exists(marker), "command": command}
    quiet = {**(env_updates or {}), **json.loads(sys.argv[2])}
    return start_process(command, process_type, *arguments, env_updates=quiet, **options)


def observer(at):
    if at.scores and at.epoch == 1 and at.stage == "first":
        print(json.dumps({"handed": handed, "worker_home": home}), flush=True)


ray._private.services.start_ray_process = noting
job = toy_job(sys.argv[1], epochs=10**6, workers=2)
try:
    with engine_for(job.config.scaling, 0) as engine:
        (home,) = engine.map(lambda name: os.environ[name], ["HOME"], "home")
        engine.fit(job, observer)
except KeyboardInterrupt:
    sys.exit(130)
