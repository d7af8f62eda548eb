"""The CPU time and peak memory of a command together with every process that it starts. Linux only."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

_INTERVAL = 0.5
# Reading the memory of many large processes is slow, and must not take the time that is measured.
_PAUSE_PER_SECOND_OF_READING = 50


@dataclass(frozen=True)
class Usage:
    cpu_seconds: float
    wall_seconds: float
    peak_gib: float
    largest_gib: float  # the peak of the largest single process
    output: str
    driver_gib: float  # the peak of the command's own process


def measured(*arguments: object) -> Usage:
    """Runs Python with these arguments.

    Memory is the sum of proportional set sizes, in which a page that processes share, such as the object
    store's, counts once. Ray's workers are killed rather than waited for, so their CPU time is sampled too.
    """
    started, cpu, peak, largest, driver = time.monotonic(), {}, 0, 0, 0
    command = [sys.executable, *map(str, arguments)]
    environment = {"OMP_NUM_THREADS": "1", **os.environ}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as child:
        while True:
            memory, reading_from = [0], time.process_time()
            for process in _family(child.pid):
                with suppress(psutil.Error):
                    cpu[process] = sum(process.cpu_times()[:2])
                    memory.append(process.memory_full_info().pss)
            peak, largest = max(peak, sum(memory)), max(largest, *memory)
            driver = max([driver, *memory[1:2]])
            with suppress(subprocess.TimeoutExpired):
                pause = _PAUSE_PER_SECOND_OF_READING * (time.process_time() - reading_from)
                output = child.communicate(timeout=max(_INTERVAL, pause))[0]
                break
    if child.returncode:
        raise SystemExit(f"Exit status {child.returncode} from: {' '.join(command)}")
    seconds = time.monotonic() - started
    return Usage(sum(cpu.values()), seconds, peak / 2**30, largest / 2**30, output, driver / 2**30)


def lccf(*arguments: object) -> Usage:
    return measured("-m", "lightning_ccf", *arguments)


def _family(pid: int) -> list[psutil.Process]:
    try:
        return [root := psutil.Process(pid), *root.children(recursive=True)]
    except psutil.Error:
        return []
