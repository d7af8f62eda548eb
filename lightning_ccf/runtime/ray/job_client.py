"""Ray's Jobs API, with its failures told in a few lines."""

import asyncio
import logging
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from datetime import UTC, datetime
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import aiohttp
import ray
import requests
from ray.exceptions import AuthenticationError
from ray.job_submission import JobStatus, JobSubmissionClient

from lightning_ccf.core.errors import InputError, LccfError
from lightning_ccf.runtime.environment import environment
from lightning_ccf.runtime.ray.job_output import RESULT_MARK
from lightning_ccf.runtime.ray.session import TOKEN_ADVICE

_CONNECT_AND_READ_SECONDS = (10, 120)
_ANSWER_SECONDS = 300


class Jobs:
    def __init__(self, address: str) -> None:
        if "@" in address:
            raise InputError(f"--address must not hold credentials. {TOKEN_ADVICE}")
        if urlsplit(address).scheme not in ("http", "https"):
            raise InputError(f"--address is {address}. Give the Jobs API's URL, such as http://HEAD:8265.")
        self._address = address
        # Without this variable the head keeps its release to itself, and a mismatch shows in the job.
        bearer = {"Authorization": f"Bearer {quote(os.environ.get('RAY_AUTH_TOKEN', '').strip(), '+/=')}"}
        # Ray lets the environment override the address that it is given.
        with self._explained(InputError), environment({"RAY_API_SERVER_ADDRESS": address}):
            # Ray asks for a token before it knows whether anything is there.
            about = requests.get(
                f"{address.rstrip('/')}/api/version", headers=bearer, timeout=_CONNECT_AND_READ_SECONDS
            )
            self._release = about.json()["ray_version"] if about.ok else ray.__version__
            self._client = _in_time(JobSubmissionClient, address)

    def start(self, entrypoint: str, folder: Path, command: str) -> str:
        """Run a shell command in a copy of the folder. `command` is what the list of jobs shows."""
        if self._release.split(".")[:2] != ray.__version__.split(".")[:2]:
            raise InputError(
                f"The cluster runs Ray {self._release}, and this code needs {ray.__version__}. "
                "Install that there."
            )
        job = {"entrypoint": entrypoint, "runtime_env": {"working_dir": str(folder)}}
        with self._explained():
            return str(_in_time(self._client.submit_job, **job, metadata={"lccf": command}))

    def follow(self, job: str, on_result: Callable[[str], Any]) -> None:
        """Pass the job's output on until it ends, and raise its failure, with its exit status."""
        self._details(job)
        last_error = ""

        def on_line(line: str) -> None:
            nonlocal last_error
            before, mark, result = line.partition(RESULT_MARK)
            sys.stderr.write(before)
            if mark:
                on_result(result)
            elif line.startswith("Error: "):
                last_error = line.removeprefix("Error: ").strip()

        async def read() -> None:
            rest = ""
            async for text in self._client.tail_job_logs(job):
                *lines, rest = (rest + text).split("\n")
                for line in lines:
                    on_line(line + "\n")
            on_line(rest)

        with self._explained(advice=f"The job may still run: `lccf submit --follow {job}` picks it up."):
            _run_beside_any_event_loop(read())
        _raise_failure(job, self._details(job), last_error)

    def stop(self, job: str) -> bool:
        """False if it had ended already."""
        self._details(job)
        with self._explained():
            return bool(_in_time(self._client.stop_job, job))

    def listed(self) -> list[dict[str, Any]]:
        with self._explained():
            jobs = [job for job in _in_time(self._client.list_jobs) if job.submission_id]
        return [
            {
                "job": job.submission_id,
                "status": job.status.value.lower(),
                "started": datetime.fromtimestamp((job.start_time or 0) // 1000, UTC),
                "command": (job.metadata or {}).get("lccf", job.entrypoint),
            }
            for job in sorted(jobs, key=lambda job: job.start_time or 0)
        ]

    def _details(self, job: str) -> Any:
        with self._explained():
            try:
                return _in_time(self._client.get_job_info, job)
            except RuntimeError as error:
                if "status code 404" not in str(error):
                    raise
        raise InputError(f"{self._address} has no job {job}. `lccf submit --list` shows its jobs.")

    @contextmanager
    def _explained(self, failure: type[LccfError] = LccfError, advice: str = "") -> Iterator[None]:
        try:
            yield
        except AuthenticationError:
            raise InputError(f"{self._address} refused the token, or got none. {TOKEN_ADVICE}") from None
        except (OSError, RuntimeError, KeyError, aiohttp.ClientError) as error:
            reason = " ".join(str(error).split())[:300]
            advice = advice or "Check that the head is up, and that this is its dashboard's port (8265)."
            raise failure(f"Cannot reach Ray's Jobs API at {self._address}: {reason}\n{advice}") from None


def _in_time(request: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Ray's client has no time limit, and logs each upload whatever the level that it is given."""
    silenced = logging.root.manager.disable
    logging.disable(max(silenced, logging.INFO))
    try:
        # Unlike an executor's, this pool's thread does not hold up the exit.
        with ThreadPool(1) as pool:
            return pool.apply_async(request, arguments, options).get(_ANSWER_SECONDS)
    except multiprocessing.TimeoutError:
        raise TimeoutError(f"no answer in {_ANSWER_SECONDS} seconds") from None
    finally:
        logging.disable(silenced)


def _run_beside_any_event_loop(work: Coroutine[Any, Any, None]) -> None:
    """In a thread, since a notebook's own loop is running in this one. Ctrl-C cancels the work."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    running: Future[None] = asyncio.run_coroutine_threadsafe(work, loop)
    try:
        running.result()
    finally:
        running.cancel()
        loop.call_soon_threadsafe(loop.stop)


def _raise_failure(job: str, details: Any, last_error: str) -> None:
    if details.status == JobStatus.SUCCEEDED:
        return
    status = details.driver_exit_code
    if details.status == JobStatus.STOPPED:
        raise LccfError(f"Job {job} was stopped. The same command again goes on from the last checkpoint.")
    if not details.status.is_terminal():
        raise LccfError(f"The log of job {job} broke off. `lccf submit --follow {job}` picks it up.")
    if status is None:
        raise LccfError(f"Job {job} failed: {details.message}")
    error = (InputError if status == InputError.exit_status else LccfError)(
        f"Job {job} ended with exit status {status}. {last_error}".strip()
    )
    error.exit_status = status if status > 0 else 128 - status
    raise error
