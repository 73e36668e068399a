"""Reading CSV and TSV, strictly: a row that cannot be read as it was meant is an error, never a guess."""

import csv
import gzip
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from .limits import MAX_RECORD_BYTES, check_size

_DELIMITERS = ",\t;|"
_HEADER_WITHIN_LINES = 50
_CHUNK_CELLS = 2**17


def read_delimited(path: Path, required: Collection[str], key: Callable[[str], str], encoding: str) -> pa.Table:
    """Every cell as text, under the header: the first row that has the most `required` names, compared by `key`.

    This uses the `csv` module because the faster readers let an unclosed quote swallow the rows after it.
    """
    csv.field_size_limit(MAX_RECORD_BYTES)
    with _open(path, encoding) as file:
        lines = [line.lstrip("\ufeff") for line in islice(_lines(file), _HEADER_WITHIN_LINES)] or [""]
    candidates = [
        (number, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) or [""])
        for number, line in enumerate(lines, start=1)
        for delimiter in _DELIMITERS
    ]
    wanted = set(map(key, required))
    header_line, delimiter, header = max(
        candidates, key=lambda row: (len(wanted & set(map(key, row[2]))), len(row[2]) > 1)
    )

    def read(quoted: bool) -> pa.Table:
        chunks = _chunks(path, encoding, header_line, delimiter, len(header), quoted)
        cells = pa.chunked_array(chunks, pa.list_(pa.string(), len(header)))
        return pa.table([pc.list_element(cells, place) for place in range(len(header))], names=header)

    try:
        return read(quoted=True)
    except csv.Error as error:
        # TSV is often written without quoting, and a quote in it is then just a character.
        if delimiter != "\t":
            raise
        try:
            return read(quoted=False)
        except csv.Error:
            raise error from None


def _chunks(
    path: Path, encoding: str, header_line: int, delimiter: str, width: int, quoted: bool
) -> Iterator[pa.Array]:
    with _open(path, encoding) as file:
        reader = csv.reader(
            islice(_lines(file), header_line, None),
            delimiter=delimiter,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        cells: list[str] = []
        line = 0
        try:
            for row in reader:
                if len(row) != width:
                    # It closes a table that was copied out of Markdown.
                    if row == ["```"]:
                        continue
                    # Spreadsheets leave empty cells off the end of a row, or add some.
                    if any(row[width:]) or (not quoted and any(row)):
                        raise csv.Error(f"{len(row)} cells under a header of {width}")
                    row = (row + [""] * width)[:width]
                cells += row
                line = reader.line_num
                if len(cells) >= _CHUNK_CELLS:
                    yield pa.FixedSizeListArray.from_arrays(pa.array(cells, pa.string()), width)
                    cells = []
        except csv.Error as error:
            raise csv.Error(f"line {header_line + line + 1}: {error}; check its quotes and delimiters") from None
        yield pa.FixedSizeListArray.from_arrays(pa.array(cells, pa.string()), width)


def _lines(file: IO[str]) -> Iterator[str]:
    """A line past the limit is never read whole: a small gzipped file can hold an endless one."""
    for number, line in enumerate(iter(partial(file.readline, MAX_RECORD_BYTES + 1), ""), start=1):
        if len(line) > MAX_RECORD_BYTES:
            check_size(len(line), MAX_RECORD_BYTES, f"line {number}")
        yield line


def _open(path: Path, encoding: str) -> IO[str]:
    if path.suffix.lower() == ".gz":
        return gzip.open(path, "rt", encoding=encoding, newline="")
    return path.open(encoding=encoding, newline="")
