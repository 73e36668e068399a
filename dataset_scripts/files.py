"""Opening a CSV, TSV, JSON Lines or Parquet file as a DuckDB relation, with every cell as it was typed."""

import csv
import glob
import gzip
import io
import re
from collections.abc import Collection
from itertools import islice
from pathlib import Path

import duckdb
import pyarrow.parquet as pq

_DELIMITERS = ",\t;|"
_HEADER_WITHIN_LINES = 50
MAX_RECORD_BYTES = 2**24


def column_key(name: str) -> str:
    """A header cell without the differences that mean nothing: letter case, and spaces for underscores."""
    return re.sub(r"[\s_]+", "_", name.strip().casefold())


def open_file(
    connection: duckdb.DuckDBPyConnection, path: Path, required: Collection[str], encoding: str
) -> duckdb.DuckDBPyRelation:
    """Open `path` by its ending. In a delimited file, the header is the row with the `required` names."""
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such file. Check the path.")
    name = path.name.lower()
    zipped = name.endswith(".gz")
    ending = Path(name.removesuffix(".gz")).suffix
    # DuckDB takes every path for a pattern.
    pattern = glob.escape(str(path.absolute()))
    compression = "gzip" if zipped else "uncompressed"
    if ending == ".parquet" and zipped:
        return connection.from_arrow(pq.read_table(io.BytesIO(gzip.decompress(path.read_bytes()))))
    if ending == ".parquet":
        return connection.read_parquet(pattern, hive_partitioning=False)
    if ending in (".jsonl", ".ndjson", ".json"):
        # At depth 1 values stay JSON, so that no text is taken for a date or a number.
        return connection.read_json(
            pattern,
            maximum_depth=1,
            sample_size=-1,
            compression=compression,
            maximum_object_size=MAX_RECORD_BYTES,
            hive_partitioning=False,
        )
    if ending not in (".csv", ".tsv", ".txt"):
        raise ValueError(f"{path}: unknown kind of file. Use .csv, .tsv, .jsonl or .parquet, gzipped or not.")

    with (gzip.open if zipped else open)(path, "rt", encoding=encoding, newline="") as file:
        lines = [line.lstrip("\ufeff") for line in islice(file, _HEADER_WITHIN_LINES)]
    line_number, delimiter, header = _find_header(lines, required)
    # DuckDB's own guesses drop rows in silence: those that start with "#", and all above a row with a cell too many.
    return connection.read_csv(
        pattern,
        auto_detect=False,
        header=True,
        skiprows=line_number,
        delimiter=delimiter,
        quotechar='"',
        escapechar='"',
        columns={
            f"{cell} ({place + 1})" if not cell or cell.lower() in map(str.lower, header[:place]) else cell: "VARCHAR"
            for place, cell in enumerate(header)
        },
        null_padding=True,
        parallel=False,
        encoding=encoding,
        compression=compression,
        max_line_size=MAX_RECORD_BYTES,
        hive_partitioning=False,
    )


def _find_header(lines: list[str], required: Collection[str]) -> tuple[int, str, list[str]]:
    """The first line and delimiter that give the most required names, and its cells."""
    wanted = {column_key(name) for name in required}
    rows = [
        (number, delimiter, next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True)) or [""])
        for number, line in enumerate(lines or [""])
        for delimiter in _DELIMITERS
    ]
    return max(rows, key=lambda row: (len(wanted & set(map(column_key, row[2]))), len(row[2]) > 1, -row[0]))
