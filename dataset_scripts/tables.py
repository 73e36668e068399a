"""The two tables that every source gives, and how a user's own columns become them."""

import csv
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from .files import column_key, open_file

SCHEMAS = {
    "nodes": pa.schema(
        {
            "id": pa.string(),
            "text": pa.string(),
            "label": pa.string(),
            "tags": pa.list_(pa.string()),
            "split": pa.string(),
        }
    ),
    "edges": pa.schema(dict.fromkeys(["source", "target", "relation", "split"], pa.string())),
}
_BATCH_ROWS = 100_000


class MissingColumnError(ValueError):
    """A table lacks a column that it must have."""


@dataclass(frozen=True)
class Columns:
    """How to read a user's tables. An optional column that is not named here is read if it has its usual name."""

    id_column: str = "id"
    text_columns: Sequence[str] = ("text",)
    label_column: str | None = None
    tags_column: str | None = None
    source_column: str = "source"
    target_column: str = "target"
    relation_column: str | None = None
    split_column: str | None = None
    tag_separator: str | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        names = [self.text_columns] if isinstance(self.text_columns, str) else self.text_columns
        object.__setattr__(self, "text_columns", tuple(names))


def origin_of(table: str, data: Any) -> str:
    """What messages call `data`."""
    return os.fspath(data) if isinstance(data, str | os.PathLike) else f"the {table} table"


def read_table(table: str, data: Any, columns: Columns) -> pa.Table:
    return pa.Table.from_batches(read_batches(table, data, columns), SCHEMAS[table])


def read_batches(table: str, data: Any, columns: Columns) -> Iterator[pa.RecordBatch]:
    """Give `data` the columns of `SCHEMAS[table]`, without its empty rows.

    Args:
        table: `"nodes"` or `"edges"`.
        data: a path, a DataFrame, a `datasets.Dataset` or an Arrow table.
    """
    origin = origin_of(table, data)
    is_nodes = table == "nodes"
    required = (
        [columns.id_column, *columns.text_columns] if is_nodes else [columns.source_column, columns.target_column]
    )
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
            connection.execute("SET enable_progress_bar = false")
            if isinstance(data, str | os.PathLike):
                relation = open_file(connection, Path(data), required, columns.encoding)
            elif hasattr(data, "with_format"):
                relation = connection.from_arrow(data.with_format("arrow")[:])
            else:
                relation = connection.from_arrow(data) if isinstance(data, pa.Table) else connection.from_df(data)
            cells = _Cells(relation, origin)
            selected = _select_nodes(cells, columns) if is_nodes else _select_edges(cells, columns)
            for batch in selected.to_arrow_reader(_BATCH_ROWS):
                yield batch.cast(SCHEMAS[table])
    except FileNotFoundError:
        raise
    except (
        csv.Error,
        duckdb.Error,
        pa.ArrowException,
        OSError,
        EOFError,
        zlib.error,
        UnicodeError,
        LookupError,
    ) as error:
        raise ValueError(f"{origin}: {_explain(error, columns.encoding)}") from error


class _Cells:
    """Writes the SQL that reads a relation's columns as text."""

    def __init__(self, relation: duckdb.DuckDBPyRelation, origin: str) -> None:
        self.relation, self.origin = relation, origin
        self.types = dict(zip(relation.columns, map(str, relation.types), strict=True))

    def find(self, name: str) -> str | None:
        matches = (column for column in self.types if column_key(column) == column_key(name))
        return name if name in self.types else next(matches, None)

    def require(self, name: str, flag: str) -> str:
        if (column := self.find(name)) is None:
            found = ", ".join(repr(column[:40]) for column in list(self.types)[:20])
            raise MissingColumnError(f"{self.origin}: no column {name!r} among {found}. Name the column with --{flag}.")
        return column

    def optional(self, name: str | None, usual_name: str) -> str | None:
        return self.find(usual_name) if name is None else self.require(name, f"{usual_name}_column")

    def text(self, column: str | None) -> str:
        """The column as trimmed text, and NULL where it is blank."""
        if column is None:
            return "NULL::VARCHAR"
        cell, kind = _quote(column), self.types[column]
        value = f"({cell} ->> '$')" if kind == "JSON" else f"{cell}::VARCHAR"
        # A column of whole numbers with a gap in it is stored as floats, and 7.0 then stands for 7.
        whole = f"regexp_replace({value}, '\\.0$', '')"
        if kind in ("DOUBLE", "FLOAT"):
            value = f"CASE WHEN NOT isnan({cell}) THEN {whole} END"
        elif kind == "JSON":
            value = f"CASE WHEN json_type({cell}) = 'DOUBLE' THEN nullif({whole}, 'NaN') ELSE {value} END"
        elif kind.endswith("[]"):
            value = f"array_to_string({cell}, ' ')"
        return f"nullif(trim({value}, E' \\t\\r\\n\u00a0'), '')"

    def tags(self, column: str | None, separator: str | None) -> str:
        """The column as a list, whether it holds lists, lists written out as text, or delimited cells."""
        if column is None:
            return "NULL::VARCHAR[]"
        if self.types[column].endswith("[]"):
            tags = f"{_quote(column)}::VARCHAR[]"
        else:
            cell = self.text(column)
            written = f"coalesce(try_cast(try_cast({cell} AS JSON) AS VARCHAR[]), try_cast({cell} AS VARCHAR[]))"
            if separator is None:
                used = ", ".join(f"bool_or(contains({cell}, '{mark}'))" for mark in ";|")
                semicolons, bars = self.relation.filter(f"{written} IS NULL").aggregate(used).fetchall()[0]
                separator = ";" if semicolons else "|" if bars else ","
            tags = f"coalesce({written}, string_split({cell}, {duckdb.ConstantExpression(separator)}))"
        return f"nullif([trim(tag) FOR tag IN {tags} IF trim(tag) <> ''], [])"


def _select_nodes(cells: _Cells, columns: Columns) -> duckdb.DuckDBPyRelation:
    node_id = cells.text(cells.require(columns.id_column, "id_column"))
    texts = ", ".join(cells.text(cells.require(name, "text_columns")) for name in columns.text_columns)
    label = cells.text(cells.optional(columns.label_column, "label"))
    tags = cells.tags(cells.optional(columns.tags_column, "tags"), columns.tag_separator)
    split = cells.text(cells.find("split"))
    selected = f"{node_id} AS id, concat_ws(' ', {texts}) AS text, {label} AS label, {tags} AS tags, {split} AS split"
    return cells.relation.project(selected).filter("id IS NOT NULL OR text <> ''")


def _select_edges(cells: _Cells, columns: Columns) -> duckdb.DuckDBPyRelation:
    source = cells.text(cells.require(columns.source_column, "source_column"))
    target = cells.text(cells.require(columns.target_column, "target_column"))
    relation = cells.text(cells.optional(columns.relation_column, "relation"))
    split = cells.text(cells.optional(columns.split_column, "split"))
    selected = f"{source} AS source, {target} AS target, {relation} AS relation, {split} AS split"
    return cells.relation.project(selected).filter("source IS NOT NULL OR target IS NOT NULL")


def _quote(column: str) -> str:
    return '"' + column.replace('"', '""') + '"'


def _explain(error: Exception, encoding: str) -> str:
    """A reader's message in one line, without its advice on options that the user does not have."""
    if isinstance(error, UnicodeError | LookupError):
        return f"cannot be read as {encoding}. Save it as UTF-8, or name its encoding, as in --encoding cp1252."
    cause = re.split(r"\n|Try auto-detecting", str(error))[0].strip(" .")
    return f"cannot be read ({cause}). Mend the file, or export it again."
