"""A hash of the columns of a source row that are not stored, by which a copy is told from a true repeat."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lightning_ccf.core.seeds import derive_seed, mix
from lightning_ccf.data.log.keys import user_keys
from lightning_ccf.data.reading.names import folded
from lightning_ccf.data.reading.values import plain, to_text

# A number or a date is spelled one way in a CSV and another way when it is typed.
_RESPELLINGS = (
    (r"(\d)t(\d\d:)", r"\1 \2"),
    (r"(\d)[.,](\d*[1-9])?0*(z|\+00:?00)?$", r"\1.\2"),
    (r"( 00:00:00)?(\.|\+00:00)?$", ""),
)


def origins(others: pa.Table) -> NDArray[np.uint32]:
    """The same for a row in any format and order of columns. It is never 0, which stands for unknown."""
    total = np.zeros(len(others), np.uint64)
    for name, column in zip(others.column_names, others.columns, strict=True):
        if pa.types.is_nested((cells := plain(column)).type):
            continue
        encoded = cells.dictionary_encode(null_encoding="encode")
        texts = pc.ascii_lower(to_text(encoded.dictionary).fill_null(""))
        if pc.match_substring_regex(texts, r"\d[.,:]").true_count:
            for pattern, replacement in _RESPELLINGS:
                texts = pc.replace_substring_regex(texts, pattern, replacement)
        total += mix(user_keys(texts), derive_seed(folded(name)))[encoded.indices.to_numpy()]
    return (total >> np.uint64(32)).astype(np.uint32) | np.uint32(1)
