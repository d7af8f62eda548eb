"""Arrow's clients of S3, Google Cloud Storage and Azure, set up from each vendor's own variables."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies

import pyarrow.fs as pafs

from lightning_ccf.core.errors import InputError

# The pauses between attempts on S3 double from 50 ms, so a request outlasts about 100 seconds of errors.
_ATTEMPTS, _PATIENCE = 12, timedelta(seconds=100)
_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class ObjectStore:
    """`client` takes the part of an address between `://` and the next slash."""

    name: str
    client: Callable[[str], pafs.FileSystem]
    settings: str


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


def _s3(bucket: str) -> pafs.FileSystem:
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


class _GoogleClient(pafs.GcsFileSystem):
    """Arrow's own client knows a folder only by a marker object, which most writers do not leave."""

    def __init__(self, emulator: str | None) -> None:
        self._emulator = emulator
        scheme, _, host = (emulator or "").rstrip("/").rpartition("://")
        place = {"anonymous": True, "scheme": scheme or "http", "endpoint_override": host} if host else {}
        super().__init__(retry_time_limit=_PATIENCE, **place)

    def __reduce__(self) -> tuple[type, tuple[str | None]]:
        return type(self), (self._emulator,)

    def get_file_info(self, asked: Any) -> Any:
        if not isinstance(asked, pafs.FileSelector) or asked.recursive:
            return super().get_file_info(asked)
        top, entries = asked.base_dir.rstrip("/"), {}
        for entry in super().get_file_info(pafs.FileSelector(top, asked.allow_not_found, recursive=True)):
            name, is_folder, _ = entry.path.removeprefix(f"{top}/").partition("/")
            entries[name] = pafs.FileInfo(f"{top}/{name}", pafs.FileType.Directory) if is_folder else entry
        return list(entries.values())

    def delete_dir(self, path: str) -> None:
        # The marker is deleted last.
        with suppress(FileNotFoundError):
            super().delete_dir(path)


_google_client = lru_cache(_GoogleClient)


def _google(_: str) -> pafs.FileSystem:
    return _google_client(os.environ.get("STORAGE_EMULATOR_HOST"))


def azure_settings(container: str) -> dict[str, str | None]:
    """The `account`, its `key` or `sas_token`, and its `endpoint` where that is not the public cloud's."""
    setting = os.environ.get
    pairs = (pair.partition("=") for pair in setting("AZURE_STORAGE_CONNECTION_STRING", "").split(";"))
    given = {name.strip().lower(): value for name, _, value in pairs}
    named, _, host = container.partition("@")[2].partition(".")
    account = named or given.get("accountname") or setting("AZURE_STORAGE_ACCOUNT_NAME")
    if not account:
        raise InputError(
            f"az://{container} names no storage account. Set AZURE_STORAGE_ACCOUNT_NAME, or write "
            f"abfss://{container}@ACCOUNT.dfs.core.windows.net."
        )
    # Another account's secret must not be sent to this one.
    if given.get("accountname", account) != account:
        given = {}
    if setting("AZURE_STORAGE_ACCOUNT_NAME", account) == account:
        given.setdefault("accountkey", setting("AZURE_STORAGE_ACCOUNT_KEY", ""))
        given.setdefault("sharedaccesssignature", setting("AZURE_STORAGE_SAS_TOKEN", ""))
    cloud = host.partition(".")[2] or given.get("endpointsuffix")
    return {
        "account": account,
        "key": given.get("accountkey") or None,
        "sas_token": None if given.get("accountkey") else given.get("sharedaccesssignature") or None,
        "endpoint": given.get("blobendpoint") or (cloud and f"https://{account}.blob.{cloud}"),
    }


class _AzureClient(pafs.AzureFileSystem):
    def __init__(
        self, container: str, account: str, key: str | None, sas_token: str | None, endpoint: str | None
    ) -> None:
        self._container, url = container, urlsplit(endpoint or "https://.blob.core.windows.net")
        # Arrow puts the account in front of a host that starts with a dot, and otherwise into the path.
        host = url.netloc.removeprefix(account) if url.netloc.startswith(f"{account}.") else url.netloc
        super().__init__(
            account,
            account_key=key,
            sas_token=sas_token and f"?{sas_token.lstrip('?')}",
            blob_storage_authority=host,
            blob_storage_scheme=url.scheme,
            dfs_storage_authority=host.replace(".blob.", ".dfs."),
            dfs_storage_scheme=url.scheme,
        )

    def __reduce__(self) -> tuple[Callable[[str], pafs.FileSystem], tuple[str]]:
        """Arrow's own pickle holds the key, and Ray Tune stores such a pickle in the run."""
        return _azure, (self._container,)


_azure_client = lru_cache(_AzureClient)


def _azure(container: str) -> pafs.FileSystem:
    return _azure_client(container, **azure_settings(container))


_AZURE = ObjectStore("azure", _azure, "the container's name, and the AZURE_STORAGE_ variables or `az login`")
STORES = {
    "s3": ObjectStore("s3", _s3, "the bucket's name, AWS_ENDPOINT_URL, AWS_REGION and the AWS credentials"),
    "gs": ObjectStore(
        "gs", _google, "the bucket's name, and GOOGLE_APPLICATION_CREDENTIALS or `gcloud auth`"
    ),
    **dict.fromkeys(("az", "abfs", "abfss"), _AZURE),
}
