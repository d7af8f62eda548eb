"""Ray merges a job's two streams into one log. A mark on each line of results lets them be parted again."""

import io
from typing import TextIO

# ASCII's record separator, which terminals and Ray's dashboard do not show.
RESULT_MARK = "\x1e"


class MarkedLines(io.TextIOBase):
    encoding = "utf-8"

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._rest = ""

    def write(self, text: str) -> int:
        *lines, self._rest = (self._rest + text).split("\n")
        self._stream.write("".join(f"{RESULT_MARK}{line}\n" for line in lines))
        self._stream.flush()
        return len(text)

    def close(self) -> None:
        if self._rest:
            self.write("\n")
        super().close()
