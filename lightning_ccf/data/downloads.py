"""The presets' public data sets: from `LCCF_DATA_DIR`, or downloaded once and checked."""

import hashlib
import http.client
import io
import os
import urllib.request
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import pyarrow as pa

from lightning_ccf.core.errors import InputError, LccfError
from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location
from lightning_ccf.data import public_tables
from lightning_ccf.data.reading.config import SourceConfig
from lightning_ccf.data.writing import write_table

SourceConfigT = TypeVar("SourceConfigT", bound=SourceConfig)

_LARGEST_DOWNLOAD = 64 * 2**20
_TABLES_VERSION = b"1"  # raise it when `public_tables` changes what it makes


@dataclass(frozen=True)
class Download:
    url: str
    checksum: str  # algorithm:digest
    files: tuple[str, ...]  # several are members of a zip archive, under the data set's folder
    checked_part: Callable[[bytes], bytes] = bytes


@dataclass(frozen=True)
class Dataset:
    folder: str
    credit: str
    downloads: tuple[Download, ...]
    tables: Callable[[Mapping[str, bytes]], dict[str, pa.Table]]  # by `data.*` key
    used_as_is: Mapping[str, str] = field(default_factory=dict)
    columns: Mapping[str, str] = field(default_factory=dict)

    @property
    def files(self) -> list[str]:
        return [name for download in self.downloads for name in download.files]


_UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases/communities"
DATASETS = {
    "ml-100k": Dataset(
        "ml-100k",
        "GroupLens; Harper and Konstan 2015. Research use, no redistribution",
        (
            Download(
                "https://files.grouplens.org/datasets/movielens/ml-100k.zip",
                "md5:0e33842e24a9c977be4e0107933c0723",
                ("u.data", "u.user"),
            ),
        ),
        public_tables.movielens,
        used_as_is={"path": "u.data"},
    ),
    "coat": Dataset(
        "coat",
        "Schnabel et al. 2016. CC BY-NC 4.0",
        (
            Download(
                "https://www.cs.cornell.edu/~schnabts/mnar/coat.zip",
                "sha256:6073d0b515ed1f6e830e4fead66dc76ad7991a7553eaa58e228b234a9d19daed",
                public_tables.COAT_FILES,
            ),
        ),
        public_tables.coat,
        columns={"propensity": "propensity"},
    ),
    "crime": Dataset(
        "communities-crime",
        "Redmond, UCI Machine Learning Repository. CC BY 4.0",
        (
            Download(
                f"{_UCI}/communities.data",
                "sha256:09e0b5c07eae24c1efab19b2edee05e160e7f5743b6f31e31eec3d73624da2ea",
                ("communities.data",),
            ),
            Download(
                f"{_UCI}/communities.names",
                "sha256:b05620e4c04b936161aeb6eab7720c7118ebb7e67406aad9027ab543b5b4ccd7",
                ("names",),
                lambda content: ",".join(public_tables.attribute_names(content)).encode(),
            ),
        ),
        public_tables.crime,
        columns={"target": "ViolentCrimesPerPop"},
    ),
}


def with_dataset(config: SourceConfigT) -> SourceConfigT:
    """Fill the unset keys that `data.dataset` has values for, unless `data.path` is set."""
    if config.dataset is None or config.path is not None:
        return config
    # `data.item_features=null` is a wish to do without them.
    declined = config.model_fields_set & {"item_features", "user_features", "user_groups"}
    unset = {key for key, value in config if value is None} - declined
    found = dataset_paths(config.dataset)
    return config.model_copy(update={key: value for key, value in found.items() if key in unset})


def dataset_paths(name: str) -> dict[str, str]:
    """The `data.*` keys of a named data set: its files, and the columns that are never guessed."""
    if name not in DATASETS:
        raise InputError(f"There is no data set {name!r}. The data sets: {', '.join(DATASETS)}.")
    dataset = DATASETS[name]
    cache = Location.of(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "lightning_ccf" / dataset.folder
    folder = _given_folder(dataset) or _downloaded(dataset, cache)
    files = {file: (folder / file).read_bytes() for file in dataset.files}
    digest = hashlib.sha256(b"".join([_TABLES_VERSION, *files.values()])).hexdigest()
    made = cache / f"tables-{digest[:12]}"
    index = made / "keys.json"
    if not index.exists():
        try:
            tables = dataset.tables(files)
        except (ValueError, IndexError) as error:
            raise InputError(
                f"The {name} files in {folder} are damaged ({error}). Replace or remove them."
            ) from error
        for key, table in tables.items():
            write_table(table, made / f"{key}.parquet")
        index.write_json(list(tables))
    paths = {key: str(made / f"{key}.parquet") for key in index.read_json()}
    return {
        **{key: str(folder / file) for key, file in dataset.used_as_is.items()},
        **paths,
        **dataset.columns,
    }


def _given_folder(dataset: Dataset) -> Location | None:
    if not os.environ.get("LCCF_DATA_DIR"):
        return None
    folder = Location.of(os.environ["LCCF_DATA_DIR"]) / dataset.folder
    missing = [name for name in dataset.files if not (folder / name).exists()]
    if missing:
        say(f"LCCF_DATA_DIR has no {dataset.folder}/{missing[0]}, so a downloaded copy is used.")
    return None if missing else folder


def _downloaded(dataset: Dataset, cache: Location) -> Location:
    for download in dataset.downloads:
        if all((cache / name).exists() for name in download.files):
            continue
        say(f"Downloading {download.url} ({dataset.credit})")
        content = _fetch(download, dataset)
        if len(download.files) == 1:
            (cache / download.files[0]).write_bytes(content)
            continue
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            for name in download.files:
                inside = f"{dataset.folder}/{name}"
                (cache / name).write_bytes(archive.read(inside if inside in archive.namelist() else name))
    return cache


def _fetch(download: Download, dataset: Dataset) -> bytes:
    by_hand = f"put {', '.join(download.files)} in $LCCF_DATA_DIR/{dataset.folder}"
    try:
        with urllib.request.urlopen(download.url, timeout=30) as response:
            content: bytes = response.read(_LARGEST_DOWNLOAD)
    except (OSError, http.client.HTTPException) as error:
        raise LccfError(f"Cannot download {download.url}: {error}. Try again, or {by_hand}.") from error
    algorithm, expected = download.checksum.split(":")
    found = hashlib.new(algorithm, download.checked_part(content), usedforsecurity=False).hexdigest()
    if found != expected:
        raise LccfError(
            f"{download.url} has the {algorithm} checksum {found}, not {expected}, so it was not kept. "
            f"Try again, or {by_hand}."
        )
    return content
