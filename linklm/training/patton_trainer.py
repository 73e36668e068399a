"""Pretraining PATTON, with a neighbour store."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import TrainingArguments

from modeling_patton import PattonForPretraining

from ..encoding.encoder import Encoder
from ..network.graph import unordered_keys
from ..ranking import HeldOutLinks
from .collator import LinkCollator
from .progress import Progress
from .store import NeighborStore
from .trainer import NetworkTrainer, limit_memory

_STORE_FILE = "neighbor_store.safetensors"
_PASSES_FOR_FULL_SHARE = 4


class PattonTrainer(NetworkTrainer):
    """Trains on `collator.links`."""

    def __init__(
        self,
        model: PattonForPretraining,
        args: TrainingArguments,
        collator: LinkCollator,
        validation: HeldOutLinks,
        max_minutes: float | None = None,
    ) -> None:
        size = min(args.train_batch_size, len(collator.links))
        trial_batch = collator(np.random.default_rng(0).choice(collator.links, size, replace=False))
        super().__init__(model, args, collator, collator.links, validation, Progress(max_minutes), trial_batch)
        self.pretraining, self.collator = model, collator
        self.store = self._empty_store()
        limit_memory(model, trial_batch, self.dtype)

    def run(self, checkpoint: Path | None, before_saving: Callable[[], None]) -> float:
        patton = self.pretraining.patton
        averaged = [*patton.embeddings.parameters(), *patton.layers.parameters()] * bool(
            self.collator.recipe.start_share
        )
        starts = {weight: weight.detach().to("cpu", copy=True) for weight in averaged if weight.requires_grad}
        if checkpoint is not None and self.store is not None:
            self.store.load(checkpoint / _STORE_FILE)
        loss = super().run(checkpoint, before_saving)
        if not self.args.load_best_model_at_end:
            self._move_back(starts)
        return loss

    def validation_scores(self, prefix: str, neighbors: bool = True) -> dict[str, float]:
        """Validation MRR, without smoothing. Without `neighbors`, the graph attention is left out too."""
        encoder = Encoder(self.pretraining.patton, self.dtype, progress=not self.args.disable_tqdm)
        if not neighbors:
            encoder.model.graph_attention = None
        graph = self.collator.graph if neighbors else None
        scores = self.validation.score(lambda nodes: encoder.embed(self.collator.tokens, graph, nodes))
        return {f"{prefix}_{name}": value for name, value in scores.items()}

    def _own_learning_rate(self) -> tuple[Iterable[Tensor], float]:
        attention = self.pretraining.patton.graph_attention
        return (
            attention.parameters() if attention else [],
            self.args.learning_rate * self.collator.recipe.graph_lr_factor,
        )

    def _save_more(self, checkpoint: Path) -> None:
        if self.store is not None:
            checkpoint.mkdir(parents=True, exist_ok=True)
            self.store.save(checkpoint / _STORE_FILE)

    @contextlib.contextmanager
    def _trial(self) -> Iterator[None]:
        store, self.store = self.store, self._empty_store()
        with super()._trial():
            yield
        self.store = store

    @torch.no_grad()
    def _move_back(self, starts: dict[torch.nn.Parameter, Tensor]) -> None:
        """A run that scores each link many times learns them by heart. Averaging with the start undoes some of that."""
        passes = self.progress.counts.pairs / len(self.collator.links)
        share = self.collator.recipe.start_share * min(passes / _PASSES_FOR_FULL_SHARE, 1)
        for weight, start in starts.items():
            weight.lerp_(start.to(weight.device), share)

    def _empty_store(self) -> NeighborStore | None:
        if not self.collator.defer_neighbors:
            return None
        return NeighborStore(self.pretraining.patton, self.collator.tokens, self.dtype, str(self.args.output_dir))

    def _model_inputs(self, batch: dict[str, Tensor]) -> dict[str, Any]:
        """Count the batch, and swap its neighbours for their stored states."""
        inputs, counts, recipe = dict(batch), self.progress.counts, self.collator.recipe
        texts = len(inputs["input_ids"])
        counts.texts += texts + len(inputs.get("neighbor_input_ids", ()))
        if recipe.mnp_weight:
            counts.pairs += len(np.unique(unordered_keys(*inputs["pairs"].cpu().numpy().T)))
        if self.store is not None:
            nodes, index = inputs.pop("neighbor_nodes").cpu().numpy(), inputs["neighbor_index"].cpu().numpy()
            inputs["neighbor_states"], inputs["neighbor_index"], computed = self.store.read(
                nodes, index, self.state.global_step, math.ceil(recipe.refresh_ratio * texts)
            )
            counts.texts += computed
        return self._prepare_inputs(inputs)
