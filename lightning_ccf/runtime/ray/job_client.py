"""Ray's Jobs API, with its failures told in a few lines."""

import asyncio
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import ray
import requests
from ray.exceptions import AuthenticationError
from ray.job_submission import JobStatus, JobSubmissionClient

from lightning_ccf.core.errors import InputError, LccfError
from lightning_ccf.runtime.environment import environment
from lightning_ccf.runtime.ray.internals import limit_requests, quieten_jobs_client, release_on_server
from lightning_ccf.runtime.ray.job_output import RESULT_MARK
from lightning_ccf.runtime.ray.session import TOKEN_ADVICE

_CONNECT_AND_READ_SECONDS = (10, 120)


class Jobs:
    def __init__(self, address: str) -> None:
        if "@" in address:
            raise InputError(f"--address must not hold credentials. {TOKEN_ADVICE}")
        if urlsplit(address).scheme not in ("http", "https"):
            raise InputError(f"--address is {address}. Give the Jobs API's URL, such as http://HEAD:8265.")
        self._address = address
        quieten_jobs_client()
        # Ray lets the environment override the address that it is given.
        with self._explained(InputError), environment({"RAY_API_SERVER_ADDRESS": address}):
            # Ray asks for a token before it knows whether anything is there.
            requests.get(f"{address.rstrip('/')}/api/version", timeout=_CONNECT_AND_READ_SECONDS)
            self._client = JobSubmissionClient(address)
        limit_requests(self._client, _CONNECT_AND_READ_SECONDS)

    def start(self, entrypoint: str, folder: Path, command: str) -> str:
        """Run a shell command in a copy of the folder. `command` is what the list of jobs shows."""
        theirs = release_on_server(self._client)
        if theirs.split(".")[:2] != ray.__version__.split(".")[:2]:
            raise InputError(
                f"The cluster runs Ray {theirs}, and this code needs {ray.__version__}. Install that there."
            )
        with self._explained():
            return self._client.submit_job(
                entrypoint=entrypoint,
                runtime_env={"working_dir": str(folder)},
                metadata={"lccf": command},
            )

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
            return self._client.stop_job(job)

    def listed(self) -> list[dict[str, Any]]:
        with self._explained():
            jobs = [job for job in self._client.list_jobs() if job.submission_id]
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
                return self._client.get_job_info(job)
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
