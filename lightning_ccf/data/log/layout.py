"""The files of a prepared log, and how they are written."""

import pyarrow as pa
import pyarrow.parquet as pq

from lightning_ccf.core.storage import Location

TRAIN, VALIDATION, TEST = 0, 1, 2
SPLIT_NAMES = ("train", "validation", "test")

ITEMS = "items.parquet"
ITEM_FEATURES = "item_features.parquet"
ITEM_CODES = "item_codes.parquet"
ITEM_ATTRIBUTES = "item_attributes.parquet"
REJECTED = "rejected.csv"
SHARDS = "shards"
# Keeps the names of a user table's columns apart from ours.
GROUP_PREFIX = "group:"


def users_file(shard: int) -> str:
    return f"{SHARDS}/users-{shard:05}.parquet"


def events_file(shard: int) -> str:
    return f"{SHARDS}/events-{shard:05}.parquet"


def features_file(shard: int) -> str:
    return f"{SHARDS}/features-{shard:05}.parquet"


def write_table(table: pa.Table, file: Location) -> None:
    with file.writer() as stream:
        pq.write_table(table, stream, compression="zstd", use_dictionary=False, write_page_checksum=True)
