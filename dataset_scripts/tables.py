"""The two tables that every source gives, and how a user's own columns become them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import duckdb
import pyarrow as pa

from .cells import Cells, origin_of, read_selected

SCHEMAS = {
    "nodes": pa.schema(
        {
            "id": pa.string(),
            "text": pa.string(),
            "label": pa.string(),
            "tags": pa.list_(pa.string()),
            "split": pa.string(),
            "entities": pa.list_(pa.string()),
        }
    ),
    "edges": pa.schema(dict.fromkeys(["source", "target", "relation", "split"], pa.string())),
}


@dataclass(frozen=True)
class Columns:
    """How to read a user's tables. An optional column that is not named here is read if it has its usual name."""

    id_column: str = "id"
    text_columns: Sequence[str] = ("text",)
    label_column: str | None = None
    tags_column: str | None = None
    entities_column: str | None = None
    source_column: str = "source"
    target_column: str = "target"
    relation_column: str | None = None
    split_column: str | None = None
    tag_separator: str | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        names = [self.text_columns] if isinstance(self.text_columns, str) else self.text_columns
        object.__setattr__(self, "text_columns", tuple(names))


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
    select = _select_nodes if is_nodes else _select_edges
    return read_selected(data, origin, required, columns.encoding, lambda cells: select(cells, columns), SCHEMAS[table])


def _select_nodes(cells: Cells, columns: Columns) -> duckdb.DuckDBPyRelation:
    node_id = cells.text(cells.require(columns.id_column, "id_column"))
    texts = ", ".join(cells.text(cells.require(name, "text_columns")) for name in columns.text_columns)
    label = cells.text(cells.optional(columns.label_column, "label"))
    tags = cells.tags(cells.optional(columns.tags_column, "tags"), columns.tag_separator)
    split = cells.text(cells.find("split"))
    entities = cells.tags(cells.optional(columns.entities_column, "entities"), None)
    selected = (
        f"{node_id} AS id, concat_ws(' ', {texts}) AS text, {label} AS label, {tags} AS tags, {split} AS split, "
        f"{entities} AS entities"
    )
    return cells.relation.project(selected).filter("id IS NOT NULL OR text <> ''")


def _select_edges(cells: Cells, columns: Columns) -> duckdb.DuckDBPyRelation:
    source = cells.text(cells.require(columns.source_column, "source_column"))
    target = cells.text(cells.require(columns.target_column, "target_column"))
    relation = cells.text(cells.optional(columns.relation_column, "relation"))
    split = cells.text(cells.optional(columns.split_column, "split"))
    selected = f"{source} AS source, {target} AS target, {relation} AS relation, {split} AS split"
    return cells.relation.project(selected).filter("source IS NOT NULL OR target IS NOT NULL")
