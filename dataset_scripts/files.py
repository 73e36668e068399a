"""Opening a CSV, TSV, JSON Lines or Parquet file as a DuckDB relation, with every cell as it was typed."""

import glob
import gzip
import io
import re
from collections.abc import Collection
from pathlib import Path

import duckdb
import pyarrow.parquet as pq

from .delimited import read_delimited
from .limits import MAX_RECORD_BYTES, read_whole

_DELIMITED, _JSON = (".csv", ".tsv", ".txt"), (".jsonl", ".ndjson", ".json")
ENDINGS = (*_DELIMITED, *_JSON, ".parquet")


def column_key(name: str) -> str:
    """A header cell without the differences that mean nothing: letter case, and spaces for underscores."""
    return re.sub(r"[\s_]+", "_", name.strip().casefold())


def open_file(
    connection: duckdb.DuckDBPyConnection, path: Path, required: Collection[str], encoding: str
) -> duckdb.DuckDBPyRelation:
    """Open `path` by its ending. In a delimited file, the header is the row with the `required` names."""
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such file. Check the path.")
    zipped = path.suffix.lower() == ".gz"
    ending = Path(path.stem if zipped else path).suffix.lower()
    # DuckDB takes every path for a pattern.
    pattern = glob.escape(str(path.absolute()))
    if ending == ".parquet" and zipped:
        with gzip.open(path) as file:
            return connection.from_arrow(pq.read_table(io.BytesIO(read_whole(file))))
    if ending == ".parquet":
        return connection.read_parquet(pattern, hive_partitioning=False)
    if ending in _JSON:
        # At depth 1 values stay JSON, so that no text is taken for a date or a number.
        return connection.read_json(
            pattern,
            maximum_depth=1,
            sample_size=-1,
            compression="gzip" if zipped else "none",
            maximum_object_size=MAX_RECORD_BYTES,
            hive_partitioning=False,
        )
    if ending not in _DELIMITED:
        raise ValueError(f"{path}: unknown kind of file. Use .csv, .tsv, .jsonl or .parquet, gzipped or not.")
    table = read_delimited(path, required, column_key, encoding)
    keys = [column_key(name) for name in table.column_names]
    for name in required:
        if keys.count(column_key(name)) > 1:
            raise ValueError(f"{path}: several columns are named {name!r}. Rename all but one.")
    return connection.from_arrow(table.rename_columns([name or " " for name in table.column_names]))
