"""The one place that turns nodes into vectors."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from tqdm.auto import tqdm

from modeling_patton import PattonModel

from ..network.graph import Graph, index_distinct
from .frozen import freeze
from .hardware import autocast, keep_freed_memory, scratch_tensor
from .stock import StockModel
from .tokens import Tokens

# On a CPU a batch is best kept within the cache. An accelerator wants enough work to hide its launches.
_CPU_BATCH_TOKENS, _ACCELERATOR_BATCH_TOKENS = 2048, 65536


class Encoder:
    """Embeds with a model's present weights. Make a new one when they change.

    Args:
        dtype: the precision of the matrix products. Vectors are always fp32.
        progress: whether to show a bar for work that takes a while.
    """

    def __init__(self, model: PattonModel | StockModel, dtype: torch.dtype, progress: bool = False) -> None:
        keep_freed_memory()
        self.model, self.dtype, self.progress = freeze(model, dtype), dtype, progress

    @torch.no_grad()
    def embed(self, tokens: Tokens, graph: Graph | None = None, nodes: NDArray | None = None) -> Tensor:
        """The vectors of `nodes`, or of every text, `[nodes, width]`. Only what they depend on is computed.

        Args:
            graph: gives each node its neighbours. Without it, each text is encoded alone.
        """
        nodes = np.arange(len(tokens)) if nodes is None else nodes
        config, device = self.model.config, self.model.device
        count = config.num_neighbors if config.use_graph_attention else 0
        sources = np.empty(0, np.int64) if graph is None else graph.reach(nodes, count)
        states = scratch_tensor((len(sources), config.num_neighbor_states, config.hidden_size), self.dtype)
        vectors = scratch_tensor((len(nodes), config.hidden_size), torch.float32)
        # None hides the bar unless there is a terminal.
        total, hidden = len(sources) + len(nodes), None if self.progress else True
        with tqdm(total=total, desc="Encoding", unit="text", leave=False, delay=2, disable=hidden) as bar:
            if isinstance(self.model, PattonModel):
                for rows, computed in node_states(self.model, self.dtype, tokens, sources):
                    states[rows] = computed
                    bar.update(len(rows))
            for rows, ids, mask in _batches(tokens, nodes, device, None if graph is None else graph.degrees[nodes]):
                neighbors = {}
                if graph is not None:
                    distinct, index = index_distinct(graph.neighbors(nodes[rows], count))
                    neighbors = {
                        "neighbor_states": states.index_select(0, torch.from_numpy(sources.searchsorted(distinct))),
                        "neighbor_index": torch.from_numpy(index),
                    }
                with autocast(device, self.dtype):
                    neighbors = {name: tensor.to(device) for name, tensor in neighbors.items()}
                    vectors[rows] = self.model(ids, mask, output_tokens=False, **neighbors).pooler_output.float().cpu()
                bar.update(len(rows))
        return vectors


@torch.no_grad()
def node_states(
    model: PattonModel, dtype: torch.dtype, tokens: Tokens, nodes: NDArray
) -> Iterator[tuple[NDArray, Tensor]]:
    """Batch by batch, places in `nodes` and those nodes' states as neighbours, `[places, depth, width]`."""
    for rows, ids, mask in _batches(tokens, nodes, model.device):
        with autocast(model.device, dtype):
            states = model.node_states(ids, mask)
        yield rows, states.to("cpu", dtype)


def _batches(
    tokens: Tokens, nodes: NDArray, device: torch.device, degrees: NDArray | None = None
) -> Iterator[tuple[NDArray, Tensor, Tensor]]:
    """Places in `nodes`, with their ids and mask, in batches of like length and degree, and about equal size."""
    lengths = tokens.lengths[nodes]
    order = np.lexsort([lengths] if degrees is None else [degrees, lengths])
    batch_of = lengths[order].cumsum() // (_CPU_BATCH_TOKENS if device.type == "cpu" else _ACCELERATOR_BATCH_TOKENS)
    for rows in np.split(order, np.flatnonzero(np.diff(batch_of)) + 1) if len(nodes) else []:
        ids, mask = tokens.padded(nodes[rows])
        yield rows, ids.to(device), mask.to(device)
