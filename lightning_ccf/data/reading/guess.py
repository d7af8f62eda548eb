"""What the reader decided without being told."""

import re
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Guess:
    """`key` is the dotted key that overrules the guess. A `value` of None means that the key stays unset."""

    key: str
    value: Any
    reason: str

    def __str__(self) -> str:
        if self.value is None:
            return f"{self.key}: {self.reason}"
        value = str(self.value).lower() if isinstance(self.value, bool) else self.value
        value = value if re.search(r"\w", str(value)) else f"'{value}'"  # a mark, such as ::
        return f"{self.key}={value}: {self.reason}"
