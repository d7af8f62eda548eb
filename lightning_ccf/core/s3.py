"""Arrow's S3 client, in the bucket's own region, and patient with a store that is briefly unwell."""

import os
import socket
from contextlib import suppress
from functools import lru_cache
from urllib.parse import urlsplit
from urllib.request import getproxies

import pyarrow.fs as pafs

# The pauses between attempts double from 50 ms, so a request outlasts about 100 seconds of errors.
_ATTEMPTS = 12
_CONNECT_SECONDS = 10


class _PatientClient(pafs.S3FileSystem):
    def __init__(self, endpoint: str | None, region: str | None) -> None:
        self._place = endpoint, region
        super().__init__(
            endpoint_override=endpoint,
            region=region,
            connect_timeout=_CONNECT_SECONDS,
            retry_strategy=pafs.AwsDefaultS3RetryStrategy(_ATTEMPTS),
        )

    def __reduce__(self) -> tuple[type, tuple[str | None, str | None]]:
        """Arrow's own pickle leaves the retries out, and Ray Train and Tune write through such copies."""
        return type(self), self._place


def filesystem_of(bucket: str) -> pafs.FileSystem:
    setting = os.environ.get
    endpoint = setting("AWS_ENDPOINT_URL_S3") or setting("AWS_ENDPOINT_URL")
    region = setting("AWS_REGION") or setting("AWS_DEFAULT_REGION")
    # Arrow reads the credentials itself; the key is an argument only to renew the cached client.
    with suppress(OSError, ValueError):
        return _patient_client(bucket, endpoint, region, setting("AWS_ACCESS_KEY_ID"))
    # A store that has never answered is more likely misnamed than unwell, and that is told at once.
    return pafs.S3FileSystem(endpoint_override=endpoint, region=region, connect_timeout=_CONNECT_SECONDS)


@lru_cache
def _patient_client(
    bucket: str, endpoint: str | None, region: str | None, key: str | None
) -> pafs.FileSystem:
    if endpoint is None:
        region = pafs.resolve_s3_region(bucket)
    elif not getproxies().keys() & {"http", "https"}:
        url = urlsplit(endpoint if "://" in endpoint else f"https://{endpoint}")
        port = url.port or (80 if url.scheme == "http" else 443)
        socket.create_connection((url.hostname, port), _CONNECT_SECONDS).close()
    return _PatientClient(endpoint, region)
