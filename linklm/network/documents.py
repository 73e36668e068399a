"""Documents that arrived after a network was prepared."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from dataset_scripts.cells import MissingColumnError, origin_of
from dataset_scripts.links import listed_links
from dataset_scripts.tables import SCHEMAS, Columns, read_nodes, read_table, with_columns

from .cleaning import clean_edges, clean_nodes, positions_in
from .edges import TRAIN
from .network import Network


def append_nodes(network: Network, added: pa.Table) -> Network:
    """`network` with more nodes after its own. Columns that `added` lacks are blank."""
    added = added.append_column("new", pa.array(np.ones(len(added), bool)))
    schema = network.nodes.schema
    cells = [added[name] if name in added.column_names else pa.nulls(len(added)) for name in schema.names]
    nodes = pa.concat_tables([network.nodes, pa.table(cells, schema.names).cast(schema)])
    return replace(network, nodes=nodes, dropped={}, original=network)


def add_documents(network: Network, nodes: Any, edges: Any, columns: Columns) -> Network:
    """`network` with new nodes after its own, and their links. `dropped` then counts the new links that were."""
    rows = _read(partial(read_nodes, nodes), columns)
    added = clean_nodes(rows.select(SCHEMAS["nodes"].names), origin_of("nodes", nodes))
    taken = positions_in(added["id"], network.nodes["id"]) >= 0
    if taken.any():
        raise ValueError(
            f"{origin_of('nodes', nodes)}: the id {added['id'][taken.argmax()].as_py()!r} is already in the network. "
            "Give each new document an id of its own."
        )
    network = append_nodes(network, added)
    table, origin = listed_links(rows["id"], rows["references"], columns.references_column), origin_of("nodes", nodes)
    if edges is not None:
        given, origin = _read(partial(read_table, "edges", edges), columns), origin_of("edges", edges)
        table = pa.concat_tables([table, given])
    elif not len(table):
        return network

    # A link that names no relation is taken for one of the network's own.
    table = with_columns(table, relation=table["relation"].fill_null(network.relations[0]))
    links, names, dropped = clean_edges(table, network.nodes["id"], origin)
    if unknown := [name for name in names if name not in network.relation_names]:
        raise ValueError(f"{origin}: the network has no relation {unknown[0]!r}. Use one of {network.relation_names}.")
    if edges is not None and len(table) and not len(links.source):
        raise ValueError(f"{origin}: no usable links. Each must join two different ids, new or of the network.")
    codes = np.array([network.relation_names.index(name) for name in names], np.int32)
    links = links._replace(relation=codes[links.relation], split=np.full_like(links.split, TRAIN))
    return replace(network, edges=network.edges.extend(links), dropped=dropped)


def _read(read: Callable[[Columns], pa.Table], columns: Columns) -> pa.Table:
    """Read a table laid out as the network's own were, or with the usual column names."""
    required_only = replace(columns, label_column=None, tags_column=None, split_column=None, link_by=None)
    errors = []
    for layout in (required_only, replace(required_only, entities_column=None), Columns(encoding=columns.encoding)):
        try:
            return read(layout)
        except MissingColumnError as error:
            errors.append(error)
    raise errors[1]
