"""Tables out, as CSV or Parquet."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.data.reading.values import PLAIN_NUMBER, bytes_of, matches, plain

_CSV, _PARQUET = ".csv", ".parquet"
_ROWS_AT_ONCE = 65_536
_FORMULA = r"^([\s\x{a0}]*[-=+@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}]|[\t\r])"


def check_suffix(file: Location) -> None:
    if not file.name.lower().endswith((_CSV, _PARQUET)):
        raise InputError(f"Cannot tell which format to write to {file}. End its name with .csv or .parquet.")
    if file.is_folder():
        raise InputError(f"{file} is a folder. Name a file to write to.")


def write_table(table: pa.Table, file: Location) -> None:
    with table_writer(file) as write:
        write(table)


@contextmanager
def table_writer(file: Location) -> Iterator[Callable[[pa.Table], None]]:
    """Yields a function that takes tables of one schema. The file appears only if the block succeeds."""
    check_suffix(file)
    with file.writer() as stream, ExitStack() as stack:
        parquet: pq.ParquetWriter | None = None

        def write_csv(table: pa.Table) -> None:
            for piece in _csv_pieces(table, header=not stream.tell()):
                stream.write(piece)

        def write_parquet(table: pa.Table) -> None:
            nonlocal parquet
            parquet = parquet or stack.enter_context(pq.ParquetWriter(stream, table.schema))
            parquet.write_table(table.cast(parquet.schema))

        is_csv = file.name.lower().endswith(_CSV)
        yield write_csv if is_csv else write_parquet
        if not is_csv and parquet is None:
            write_parquet(pa.table({}))


def csv_text(table: pa.Table, header: bool = True) -> str:
    return b"".join(_csv_pieces(table, header)).decode()


def _csv_pieces(table: pa.Table, header: bool) -> Iterator[bytes]:
    # Arrow's own writer quotes every text, which `cut` and `awk` would have to undo.
    if header:
        yield _lines([pa.array([name], pa.string()) for name in table.column_names])
    for batch in table.to_batches(_ROWS_AT_ONCE):
        yield _lines(batch.columns)


def _lines(columns: list[pa.Array]) -> bytes:
    if not columns:
        return b""
    rows = pc.binary_join_element_wise(*(_cells(plain(column)) for column in columns), ",")
    return bytes_of(pc.binary_join_element_wise(rows, "", "\n")).tobytes()


def _cells(column: pa.Array) -> pa.Array:
    if pa.types.is_nested(column.type):
        column = pa.array(
            [None if value is None else str(value) for value in column.to_pylist()], pa.string()
        )
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    cells = column.cast(pa.string()).fill_null("")
    if pa.types.is_primitive(column.type):
        return cells
    formula = matches(cells, _FORMULA)
    if formula.any():
        # A leading apostrophe makes a spreadsheet take the cell as text.
        formula &= ~matches(cells, PLAIN_NUMBER)
        cells = pc.if_else(formula, pc.binary_join_element_wise("'", cells, ""), cells)
    # Semicolons and tabs too: where a spreadsheet splits at them, the rest could start a formula.
    special = matches(cells, r'[",;\t\r\n]')
    if special.any():
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
        cells = pc.if_else(special, quoted, cells)
    return cells
