"""`linklm prepare`."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dataset_scripts import SOURCES, Columns, NetworkBuilder, UserTables

from ..outputs import check_output_dir
from .network import Network


def prepare(
    nodes: str | Path | None = None,
    edges: str | Path | None = None,
    *,
    source: str | None = None,
    output_dir: str | Path | None = None,
    relations: Sequence[str] | None = None,
    seed: int = 0,
    overwrite: bool = False,
    **columns: Any,
) -> Network:
    """Make a network from two files or from a built-in source, and save it if `output_dir` is given.

    The other arguments are those of `Network.from_tables`.
    """
    layout = Columns(**columns)
    builder: type[NetworkBuilder]
    options: dict[str, dict[str, Any]]
    if source is None and nodes is not None and edges is not None:
        builder, origins = UserTables, [str(nodes), str(edges)]
        options = {"nodes": {"path": str(nodes), "columns": layout}, "edges": {"path": str(edges), "columns": layout}}
    elif source is None or nodes is not None or edges is not None:
        raise ValueError("Give either both --nodes and --edges, or --source.")
    elif source not in SOURCES:
        raise ValueError(f"There is no source {source!r}. Give --source one of: {', '.join(SOURCES)}.")
    else:
        builder, origins, options = SOURCES[source], [source, source], {"nodes": {}, "edges": {}}
    if output_dir is not None:
        check_output_dir(Path(output_dir), overwrite)

    # A cache that outlived this call could give old rows for a rewritten file or an upgraded library.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        node_table, edge_table = (builder.read(table, cache, **settings) for table, settings in options.items())
        network = Network.build(
            node_table, edge_table, origins[0], origins[1], relations or builder.own_relations, seed
        )
    network = replace(network, columns=layout, credit=builder.credit)
    if output_dir is not None:
        network.save(output_dir, overwrite)
    return network
