"""Writing a table of results as Parquet, CSV or JSON Lines."""

from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from .outputs import staged

# A spreadsheet runs a cell that starts like a formula. A plain negative number is none.
_FORMULA = r"^([=+@\t\r]|-.*[^0-9.])"
_TEXT_FORMATS = {".csv": "csv", ".jsonl": "json"}


def check_table_path(path: Path) -> None:
    if path.suffix.lower() not in (".parquet", *_TEXT_FORMATS) or path.is_dir():
        raise ValueError(f"{path}: give --output a file that ends in .parquet, .csv or .jsonl.")


def write_table(table: pa.Table, path: Path) -> None:
    """Replace `path` whole. In CSV, a list is one cell that holds a JSON array, and a formula gets a leading "'"."""
    with staged(path.parent) as scratch:
        if path.suffix.lower() == ".parquet":
            # Vectors neither repeat nor compress.
            pq.write_table(table, scratch / path.name, use_dictionary=False, compression="none", row_group_size=65536)
            return
        if path.suffix.lower() == ".csv":
            columns = [
                pc.replace_substring_regex(column, _FORMULA, r"'\1") if column.type == pa.string() else column
                for column in table.columns
            ]
            table = pa.table(columns, names=table.column_names)
        with duckdb.connect() as connection:
            connection.execute("SET enable_progress_bar = false").register("results", table)
            connection.execute(
                f"COPY results TO ? (FORMAT {_TEXT_FORMATS[path.suffix.lower()]})", [str(scratch / path.name)]
            )
