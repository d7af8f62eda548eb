"""The file system through which Ray Train and Tune write their own records into a run."""

import pyarrow.fs as pafs
from fsspec.implementations.arrow import ArrowFSWrapper

from lightning_ccf.core.storage import Location


class _WithoutFolders(pafs.FSSpecHandler):
    def create_dir(self, path: str, recursive: bool) -> None:
        """Arrow would first ask about the bucket, which rights to a prefix or to objects alone forbid."""


def filesystem_for_ray(place: Location) -> pafs.FileSystem:
    if place.is_local:
        return place.filesystem
    return pafs.PyFileSystem(_WithoutFolders(ArrowFSWrapper(place.filesystem, skip_instance_cache=True)))
