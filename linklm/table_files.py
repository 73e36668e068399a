"""Writing a table of results as Parquet, CSV or JSON Lines."""

from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from .outputs import staged

_TEXT_FORMATS = {".csv": "csv", ".jsonl": "json"}


def check_table_path(path: Path) -> None:
    if path.suffix.lower() not in (".parquet", *_TEXT_FORMATS) or path.is_dir():
        raise ValueError(f"{path}: give --output a file that ends in .parquet, .csv or .jsonl.")


def write_table(table: pa.Table, path: Path) -> None:
    """Replace `path` whole. In CSV, a list is one cell that holds a JSON array."""
    with staged(path.parent) as scratch:
        if path.suffix.lower() == ".parquet":
            # Vectors neither repeat nor compress.
            pq.write_table(table, scratch / path.name, use_dictionary=False, compression="none", row_group_size=65536)
            return
        with duckdb.connect() as connection:
            connection.execute("SET enable_progress_bar = false").register("results", table)
            connection.execute(f"COPY results TO ? (FORMAT {_TEXT_FORMATS[path.suffix.lower()]})", [str(scratch / path.name)])
