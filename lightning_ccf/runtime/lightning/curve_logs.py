"""A stage's learning curve as CSV and TensorBoard events.

Both files are written whole from the checkpointed curve, so a resumed run logs no epoch twice, and s3://
works although it cannot append.
"""

import csv
import io
import struct
import time
from collections.abc import Mapping, Sequence

from lightning_ccf.core.storage import Location


class CurveLogs:
    def __init__(self, folder: Location, tensorboard: bool) -> None:
        self._folder = folder
        self._tensorboard = tensorboard
        self._events: list[bytes] = []

    def write(self, curve: Sequence[Mapping[str, float]]) -> None:
        if not curve:
            return
        text = io.StringIO()
        writer = csv.DictWriter(text, list(dict.fromkeys(name for row in curve for name in row)))
        writer.writeheader()
        writer.writerows(curve)
        (self._folder / "metrics.csv").write_bytes(text.getvalue().encode())
        if self._tensorboard:
            self._events += map(_event_record, curve[len(self._events) :])
            (self._folder / "events.out.tfevents.lccf").write_bytes(b"".join(self._events))


def _event_record(row: Mapping[str, float]) -> bytes:
    from tensorboardX.proto import event_pb2
    from tensorboardX.record_writer import masked_crc32c

    event = event_pb2.Event(wall_time=time.time(), step=int(row["step"]))
    for name, value in row.items():
        if name != "step":
            event.summary.value.add(tag=name, simple_value=value)
    body = event.SerializeToString()
    length = struct.pack("<Q", len(body))
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in (length, body))
