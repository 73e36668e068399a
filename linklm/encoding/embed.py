"""`linklm embed`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Dataset
from datasets.fingerprint import generate_random_fingerprint

from dataset_scripts import Columns

from ..network.documents import add_documents, read_new_nodes
from ..network.network import Network
from ..network.report import describe_dropped
from ..table_files import check_table_path, write_table
from .embedder import Embedder, text_array


def embed(
    model: str | Path,
    network: str | Path | Network | None = None,
    *,
    output: str | Path | None = None,
    texts: Sequence[str] | None = None,
    new_nodes: Any = None,
    new_edges: Any = None,
    smoothing: bool = True,
    max_length: int | None = None,
    bf16: bool | None = None,
    use_cpu: bool = False,
    **columns: Any,
) -> Dataset:
    """Embed every node of `network` with its neighbours, or only `new_nodes` or `texts` if they are given.

    Args:
        model: as for `Embedder`, like `max_length`, `bf16` and `use_cpu`.
        output: a Parquet, CSV or JSON Lines file to write.
        texts: bare texts, each encoded alone. Their ids are their places, from "0".
        new_nodes: a file or table of documents that are not in the network.
        new_edges: a file or table of their links, to the network's nodes or to each other.
        smoothing: mix in the vectors of nodes further away, by the checkpoint's `smoothing_weights`.
        columns: as for `Network.from_tables`. By default, the new tables are read as the network's were.

    Returns:
        `id` and `embedding`. The dot product of two embeddings is the model's similarity.
    """
    if (texts is None) == (network is None and new_nodes is None):
        raise ValueError("Give --network, --new_nodes or both, or else --text alone.")
    if new_edges is not None and (network is None or new_nodes is None):
        raise ValueError("--new_edges links new documents into a network: give --new_nodes and --network with it.")
    if output is not None:
        check_table_path(Path(output))
    table, linked = _documents(network, texts, new_nodes, new_edges, columns)

    embedder = Embedder(model, max_length, bf16, use_cpu)
    if linked is None:
        vectors = embedder.encode(table["text"])
    else:
        vectors = embedder.encode_network(linked, np.arange(len(linked) - len(table), len(linked)), smoothing)
    embeddings = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    result = pa.table({"id": table["id"], "embedding": embeddings})
    if output is not None:
        write_table(result, Path(output))
    # A fingerprint that is not given is made by hashing every vector.
    return Dataset(result, fingerprint=generate_random_fingerprint())


def _documents(
    network: str | Path | Network | None, texts: Sequence[str] | None, new_nodes: Any, new_edges: Any, columns: dict
) -> tuple[pa.Table, Network | None]:
    """The ids and texts to embed, and a network that ends with them, if they have links."""
    if texts is not None:
        column = text_array(texts)
        return pa.table({"id": pa.array(np.arange(len(column))).cast(pa.string()), "text": column}), None
    if network is None:
        return read_new_nodes(new_nodes, Columns(**columns)), None
    network = Network.load(network)
    if new_nodes is None:
        return network.nodes, network
    extended = add_documents(
        network, new_nodes, new_edges, replace(network.columns, **{"encoding": "utf-8", **columns})
    )
    if new_edges is not None:
        print(describe_dropped(extended.dropped))
    return extended.nodes[len(network) :], None if new_edges is None else extended
