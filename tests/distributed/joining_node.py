"""A further node on loopback: `ray start` joins a cluster only if it may listen on all interfaces."""

import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

address, cpus, role, folder = sys.argv[1:]
settings = RayParams(
    gcs_address=address,
    # In one folder, each node would unpack a job's code over the other's copy.
    temp_dir=folder,
    num_cpus=int(cpus),
    labels={"role": role},
    num_gpus=1,  # Declared only, for the tests of scheduling.
    object_store_memory=200_000_000,
    min_worker_port=0,
    max_worker_port=0,
    node_manager_port=0,
    dashboard_agent_listen_port=0,
    include_log_monitor=False,
)
node = Node(settings, head=False)
print("Ray runtime started", flush=True)
signal.pause()
