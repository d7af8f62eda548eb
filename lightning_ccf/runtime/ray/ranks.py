"""Joins the Ray Train workers into torch's process group, and tells Lightning of it."""

import os
import socket
import sys
import tempfile
import uuid
from contextlib import suppress
from datetime import timedelta
from typing import Any

import psutil
import ray.train
import ray.train.torch
import torch.distributed as dist
from ray.train.collective import broadcast_from_rank_zero
from ray.util import get_node_ip_address

from lightning_ccf.core.config import ScalingConfig

_LONGEST_STEP = timedelta(minutes=30)


def join_ranks(scaling: ScalingConfig) -> None:
    context, use_gpu = ray.train.get_context(), scaling.use_gpu
    # A rank may wait for a node that makes its batches, and the others must outwait it.
    timeout = timedelta(minutes=scaling.wait_minutes) + _LONGEST_STEP
    rank, ranks = context.get_world_rank(), context.get_world_size()
    # Without LOCAL_RANK, Lightning would start further processes itself.
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(ranks), LOCAL_RANK=str(context.get_local_rank()))
    address = get_node_ip_address()
    # Gloo would bind whatever the host's name resolves to, often 127.0.1.1, which other nodes cannot reach.
    if interface := interface_with(address):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        # NCCL would take the first interface that it finds. Without the sign, the name is only a prefix.
        os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface}")
    store: dist.Store
    if context.get_local_world_size() == ranks:
        # On one node they meet through a file, since torch's server would listen on all interfaces.
        file = os.path.join(tempfile.gettempdir(), f"lccf-ranks-{uuid.uuid4().hex}")
        store = dist.FileStore(broadcast_from_rank_zero(file), ranks)
    elif rank == 0:
        store = dist.TCPStore(address, 0, ranks, is_master=True, wait_for_workers=False)
        broadcast_from_rank_zero((address, store.port))
    else:
        host, port = broadcast_from_rank_zero(None)
        store = dist.TCPStore(host, port, ranks)
    store.set_timeout(timeout)
    if not use_gpu:
        _stop_preempting()
    # Without its device, NCCL guesses one from the rank, which is wrong where jobs share a node.
    backend, device = ("nccl", ray.train.torch.get_device()) if use_gpu else ("gloo", None)
    dist.init_process_group(
        backend, store=store, rank=rank, world_size=ranks, timeout=timeout, device_id=device
    )


def _stop_preempting() -> None:
    """Threads that this one starts will no longer take a busy core when they wake. Only Linux offers that.

    With no spare core, gloo's threads would interrupt each other, and each exchange would lose milliseconds.
    """
    with suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def interface_with(address: str) -> str | None:
    for name, entries in psutil.net_if_addrs().items():
        if any(e.address == address for e in entries if e.family in (socket.AF_INET, socket.AF_INET6)):
            return name
    return None


def ddp_options() -> dict[str, Any]:
    """Arguments of Lightning's Trainer."""
    # Ray prefers the `lightning` package where it is installed too, and the two's classes do not mix.
    sys.modules.setdefault("lightning", None)  # type: ignore[arg-type]
    from ray.train.lightning import RayDDPStrategy, RayLightningEnvironment

    from lightning_ccf.runtime.lightning.fit import DDP_OPTIONS

    return {
        "strategy": RayDDPStrategy(**DDP_OPTIONS),
        "plugins": [RayLightningEnvironment()],
        "devices": "auto",
    }
