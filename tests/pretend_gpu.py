"""A stand-in for CUDA, for the `gpu` tests on a machine that has none: `pytest -p tests.pretend_gpu -m gpu`.

A tensor's memory stays on the CPU, and its storage is labelled with the GPU that it is said to be on. An
operation raises where CUDA or NCCL would: for mixed devices, for NumPy's view of a GPU's memory, and for a
wait that `set_sync_debug_mode` forbids. Kernels, streams and CUDA graphs are beyond it.
"""

import os
import threading
from functools import partial, wraps

import pytest
import torch
import torch.distributed as dist
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPUS = 2
# This variable tells a test's further processes to install the stand-in too.
IN_USE = "LCCF_PRETEND_GPU"
# These take tensors of any devices, and give one on the first's.
_ACROSS_DEVICES = {"copy_", "expand_as", "view_as", "is_set_to", "_has_compatible_shallow_copy_type"}
_WAITING = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "equal", "nonzero", "unique"}
_COLLECTIVES = ("all_reduce", "all_gather", "all_to_all_single", "broadcast")
_unwatched = torch._C.DisableTorchFunction


class _Thread(threading.local):
    gpu = 0


class _Process:
    is_started = forbids_waiting = False


_thread = _Thread()


def _tensors(*values):
    return [each for each in tree_leaves(values) if isinstance(each, Tensor)]


def _gpu_of(tensor):
    """None stands for the CPU."""
    with _unwatched():
        return None if tensor.is_sparse else getattr(tensor.untyped_storage(), "pretend_gpu", None)


def _labelled(result, gpu):
    if gpu is not None:
        _Process.is_started = True
        with _unwatched():
            for tensor in _tensors(result):
                tensor.untyped_storage().pretend_gpu = gpu
    return result


def _number_of(device):
    device = torch.device(device)
    if device.type != "cuda":
        return None
    return _thread.gpu if device.index is None else device.index


def _wait(what):
    if _Process.forbids_waiting:
        raise RuntimeError(f"{what} waits for the GPU")


def _moved(tensor, gpu, dtype=None, copy=False):
    if gpu is None and _gpu_of(tensor) is not None:
        _wait("A copy to the CPU")
    return _labelled(tensor.to(dtype or tensor.dtype, copy=copy or gpu != _gpu_of(tensor)), gpu)


def _to(tensor, *arguments, copy=False, **options):
    if arguments and isinstance(arguments[0], Tensor):
        return _moved(tensor, _gpu_of(arguments[0]), arguments[0].dtype, copy)
    device, dtype, *_ = torch._C._nn._parse_to(*arguments, **options)
    return _moved(tensor, _gpu_of(tensor) if device is None else _number_of(device), dtype, copy)


def _pinned(tensor):
    if _gpu_of(tensor) is not None:
        raise RuntimeError("Only a CPU tensor can be pinned")
    copy = tensor.clone()
    copy.untyped_storage().pretend_pinned = True
    return copy


def _hooked(tensor, hook):
    """Autograd runs hooks outside any mode."""

    def watched(gradient):
        with _Placement():
            return hook(_labelled(gradient, _gpu_of(tensor)))

    return tensor.register_hook(watched)


_METHODS = {
    "to": _to,
    "cpu": lambda tensor: _moved(tensor, None),
    "cuda": lambda tensor, device=None: _moved(tensor, _number_of("cuda" if device is None else device)),
    "pin_memory": _pinned,
    "is_pinned": lambda tensor: hasattr(tensor.untyped_storage(), "pretend_pinned"),
    "register_hook": _hooked,
}


def _attribute(getter, tensor):
    name, gpu = getattr(getter.__self__, "__name__", ""), _gpu_of(tensor)
    if gpu is None:
        return getter(tensor)
    if name == "device":
        return torch.device("cuda", gpu)
    return name == "is_cuda" if name in ("is_cuda", "is_cpu") else _labelled(getter(tensor), gpu)


def _check_indexing(tensor, index, value=None):
    gpu, indices = _gpu_of(tensor), _tensors(index)
    if any(_gpu_of(each) not in (None, gpu) for each in indices if each.dim()):
        raise RuntimeError("An index is on a GPU, and not on the device of its tensor")
    is_scattered = any(not isinstance(each, slice | int | type(...) | None) for each in tree_leaves(index))
    if is_scattered and isinstance(value, Tensor) and value.dim() and _gpu_of(value) != gpu:
        raise RuntimeError("Values are scattered into a tensor on another device")
    if gpu is not None and value is None and any(each.dtype == torch.bool for each in indices):
        _wait("A mask")


def _place_of_result(name, arguments, options):
    tensors = _tensors(arguments, options)
    gpus = {_gpu_of(each) for each in tensors} - {None}
    if not gpus:
        return None
    if name in ("numpy", "__array__"):
        raise TypeError("NumPy cannot read a tensor on a GPU")
    if name in _WAITING:
        _wait(name)
    if name in ("__getitem__", "__setitem__"):
        _check_indexing(*arguments)
    elif name not in _ACROSS_DEVICES:
        # CUDA takes a CPU tensor without dimensions for a number.
        if len(gpus) > 1 or any(each.dim() and _gpu_of(each) is None for each in tensors):
            raise RuntimeError(f"{name} is given tensors on different devices")
        return gpus.pop()
    return _gpu_of(tensors[0])


class _Placement(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = getattr(function, "__name__", ""), options or {}
        if name == "__get__":
            return _attribute(function, *arguments)
        if name in _METHODS:
            return _METHODS[name](*arguments, **options)
        if name in ("__set__", "backward", "device", "_parse_to"):
            return function(*arguments, **options)
        if options.get("device") is None:
            gpu = _place_of_result(name, arguments, options)
        elif (gpu := _number_of(options["device"])) is not None:
            if options.get("generator") is not None:
                raise RuntimeError("A generator of the CPU cannot fill a tensor on a GPU")
            options = options | {"device": "cpu"}
        result = function(*arguments, **options)
        if "device" in options and any(result is each for each in _tensors(arguments)):
            return _moved(result, gpu)
        return _labelled(result, gpu)


def _as_nccl(collective):
    @wraps(collective)
    def checked(*arguments, **options):
        for tensor in _tensors(arguments):
            if _gpu_of(tensor) != _thread.gpu or not tensor.is_contiguous():
                raise RuntimeError(f"NCCL's {collective.__name__} needs whole tensors on the rank's own GPU")
        with _unwatched():
            return collective(*arguments, **options)

    return checked


def _trusted(function):
    """Runs a part of torch that would look for a real device."""

    @wraps(function)
    def run(*arguments, **options):
        with _unwatched():
            return function(*arguments, **options)

    return run


def _optimiser_step(step, optimiser, closure=None):
    with torch.enable_grad():
        loss = closure() if closure else None
    _trusted(step)(optimiser)
    for parameter, state in optimiser.state.items():
        _labelled(state, _gpu_of(parameter))
    return loss


def _fake_cuda_module():
    def set_device(device):
        _thread.gpu, _Process.is_started = device if isinstance(device, int) else _number_of(device), True

    answers = {
        "is_available": True,
        "device_count": GPUS,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "mem_get_info": (2**36, 2**36),
        "get_device_capability": (7, 0),
        "get_rng_state_all": [],
        **dict.fromkeys(("_lazy_init", "empty_cache", "manual_seed_all", "set_rng_state_all", "synchronize")),
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, partial(lambda answer, *_, **__: answer, answer))
    torch.cuda.set_device, torch.cuda.current_device = set_device, lambda: _thread.gpu
    torch.cuda.is_initialized = lambda: _Process.is_started
    torch.cuda.default_generators = (torch.default_generator,) * GPUS
    torch.cuda.set_sync_debug_mode = lambda mode: setattr(_Process, "forbids_waiting", mode == "error")


def _fake_autocast():
    """The CPU's autocast stands in for the GPU's."""
    begin, is_enabled, dtype = torch.autocast.__init__, torch.is_autocast_enabled, torch.get_autocast_dtype
    torch.autocast.__init__ = lambda self, device_type, *rest, **options: begin(self, "cpu", *rest, **options)
    torch.is_autocast_enabled, torch.get_autocast_dtype = lambda *_: is_enabled("cpu"), lambda _: dtype("cpu")


def _fake_nccl():
    """Gloo carries the data."""
    from pytorch_lightning.strategies import DDPStrategy

    join, barrier = dist.init_process_group, dist.barrier
    dist.init_process_group = lambda backend, **options: join("gloo", **options)
    dist.get_backend = lambda *_: "nccl"
    dist.barrier = _trusted(lambda *_, **__: barrier())
    for name in _COLLECTIVES:
        setattr(dist, name, _as_nccl(getattr(dist, name)))
    DDPStrategy.determine_ddp_device_ids = lambda _: None
    DDPStrategy._setup_model = _trusted(DDPStrategy._setup_model)


def install():
    """For the rest of this process, and for the threads that it starts."""
    _fake_cuda_module()
    _fake_autocast()
    _fake_nccl()
    for kind in (torch.optim.Adam, torch.optim.AdamW):
        kind.step = wraps(kind.step)(lambda *a, step=kind.step, **k: _optimiser_step(step, *a, **k))
    threading.Thread._bootstrap_inner = _watched(threading.Thread._bootstrap_inner)
    _Placement().__enter__()


def _watched(run):
    def within_the_mode(thread):
        with _Placement():
            run(thread)

    return within_the_mode


def pytest_configure():
    os.environ[IN_USE] = "1"
    install()


def pytest_runtest_setup(item):
    if item.get_closest_marker("real_gpu"):
        pytest.skip("needs a real GPU's kernels")
