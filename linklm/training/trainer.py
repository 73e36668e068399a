"""`Trainer`, with a neighbour store, validation on held-out links, and a budget in minutes."""

import contextlib
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR, LRScheduler
from transformers import PrinterCallback, ProgressCallback, Trainer, TrainerState, TrainingArguments
from transformers.trainer import TRAINER_STATE_NAME

from modeling_patton import PattonForPretraining
from modeling_patton.modeling_patton import PattonPreTrainedModel

from ..encoding.encoder import Encoder
from ..encoding.hardware import keep_freed_memory
from ..network.graph import unordered_keys
from ..ranking import HeldOutLinks
from .collator import LinkCollator
from .progress import Counts, Progress
from .store import NeighborStore

_STORE_FILE = "neighbor_store.safetensors"
UNLIMITED_STEPS = 10**9
_PASSES_FOR_FULL_SHARE = 4
# Past this, a step recomputes its activations in the backward pass, which takes a third longer.
_MAX_ACTIVATION_BYTES = 6 * 2**30
_ACTIVATIONS_A_LAYER = 21  # in widths, for each token


def limit_memory(model: PattonPreTrainedModel, batch: dict[str, Tensor], dtype: torch.dtype) -> None:
    """Have `model` recompute its activations, if those of a batch like this one would be too large."""
    config = model.config
    token_layers = batch["attention_mask"].sum() * config.num_hidden_layers
    if "neighbor_attention_mask" in batch:
        token_layers += batch["neighbor_attention_mask"].sum() * config.num_neighbor_states
    if token_layers * config.hidden_size * _ACTIVATIONS_A_LAYER * dtype.itemsize > _MAX_ACTIVATION_BYTES:
        # transformers renamed this method within the range of versions that is supported.
        enable = getattr(model, "activation_checkpointing_enable", None)
        (enable or model.gradient_checkpointing_enable)()


class PattonTrainer(Trainer):
    """Trains on `collator.links`.

    Args:
        max_minutes: a bound on training time, to which the learning rate's schedule is fitted.
    """

    def __init__(
        self,
        model: PattonForPretraining,
        args: TrainingArguments,
        collator: LinkCollator,
        validation: HeldOutLinks,
        max_minutes: float | None = None,
    ) -> None:
        keep_freed_memory()
        self.progress = Progress(max_minutes)
        super().__init__(
            model,
            args,
            collator,
            train_dataset=collator.links,
            eval_dataset=validation,
            processing_class=collator.tokenizer,
            callbacks=[self.progress],
        )
        self.remove_callback(ProgressCallback)
        self.remove_callback(PrinterCallback)
        self.pretraining, self.collator, self.validation = model, collator, validation
        self._before_saving: Callable[[], None] = lambda: None
        self.dtype = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(args.mixed_precision, torch.float32)
        self.store = self._empty_store()
        self.expected_steps = 0
        size = min(args.train_batch_size, len(collator.links))
        self._trial_batch = collator(np.random.default_rng(0).choice(collator.links, size, replace=False))
        limit_memory(model, self._trial_batch, self.dtype)

    def estimate(self) -> tuple[int, float]:
        """The steps and seconds that a whole run should take, from timing a trial batch that changes no weight."""
        store, counts = self.store, self.progress.counts
        devices = [self.args.device] if self.args.device.type == "cuda" else []
        for _ in range(2):
            self.store, self.progress.counts = self._empty_store(), Counts()
            start = time.perf_counter()
            # How many trials there are depends on the clock, so they must not use up random numbers.
            with torch.random.fork_rng(devices), self.accelerator.autocast():
                loss = self.pretraining.train()(**self._model_inputs(self._trial_batch)).loss
            loss.backward()
            loss.item()
            seconds = time.perf_counter() - start
            # A first call is slowed by warming up, which only shows in a short one.
            if seconds > 3:
                break
        self.pretraining.zero_grad()
        self.store, self.progress.counts = store, counts
        seconds *= self.args.gradient_accumulation_steps
        steps = self.set_initial_training_values(self.args, self.get_train_dataloader())[-1]
        if self.progress.max_seconds:
            steps = min(steps, math.ceil(self.progress.max_seconds / seconds))
        self.expected_steps = steps
        return steps, min(steps * seconds, self.progress.max_seconds or math.inf)

    def run(self, checkpoint: Path | None, before_saving: Callable[[], None]) -> float:
        """Train, from `checkpoint` if there is one, and return the mean loss.

        Args:
            before_saving: called before each checkpoint is written.
        """
        self._before_saving = before_saving
        patton = self.pretraining.patton
        averaged = [*patton.embeddings.parameters(), *patton.layers.parameters()] * bool(
            self.collator.recipe.start_share
        )
        starts = {weight: weight.detach().to("cpu", copy=True) for weight in averaged if weight.requires_grad}
        if checkpoint is not None:
            self.state = TrainerState.load_from_json(str(checkpoint / TRAINER_STATE_NAME))
            self.progress.restore(self.state)
            if self.store is not None:
                self.store.load(checkpoint / _STORE_FILE)
        # A run that was stopped after its last checkpoint has no step left, but `train` would take one more.
        if checkpoint is not None and self.progress.is_over(self.state):
            self._load_from_checkpoint(str(checkpoint))
            if self.args.load_best_model_at_end and self.state.best_model_checkpoint:
                self._load_best_model()
        else:
            with contextlib.closing(self.progress):
                self.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)
        self.check_finite(*self.pretraining.parameters())
        if not self.args.load_best_model_at_end:
            self._move_back(starts)
        return self.progress.counts.loss / self.state.global_step

    def link_scores(self, prefix: str, neighbors: bool = True) -> dict[str, float]:
        """Validation MRR, without smoothing. Without `neighbors`, the graph attention is left out too."""
        encoder = Encoder(self.pretraining.patton, self.dtype, progress=not self.args.disable_tqdm)
        if not neighbors:
            encoder.model.graph_attention = None
        graph = self.collator.graph if neighbors else None
        scores = self.validation.score(lambda nodes: encoder.embed(self.collator.tokens, graph, nodes))
        return {f"{prefix}_{name}": value for name, value in scores.items()}

    def evaluate(self, *_: Any, metric_key_prefix: str = "eval", **__: Any) -> dict[str, float]:
        metrics = self.link_scores(metric_key_prefix)
        self.log(dict(metrics))
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def check_finite(self, *tensors: Tensor) -> None:
        if not all(tensor.isfinite().all() for tensor in tensors):
            raise FloatingPointError(
                f"Training stopped after {self.state.global_step:,} steps: the loss or a weight is not finite. "
                f"Lower --learning_rate, which was {self.args.learning_rate:g}, or train with --bf16 false."
            )

    def training_step(self, model: torch.nn.Module, inputs: dict[str, Any], num_items_in_batch: Any = None) -> Tensor:
        loss = super().training_step(model, self._model_inputs(inputs), num_items_in_batch)
        self.check_finite(loss)
        self.progress.counts.loss += loss.item()
        return loss

    def create_optimizer(self, model: Any = None) -> torch.optim.Optimizer:
        """Give the graph attention its own learning rate."""
        is_new = self.optimizer is None
        optimizer = super().create_optimizer(model)
        if is_new and (graph_attention := self.pretraining.patton.graph_attention) is not None:
            fast = set(graph_attention.parameters())
            for group in list(optimizer.param_groups):
                moved = [weight for weight in group["params"] if weight in fast]
                group["params"] = [weight for weight in group["params"] if weight not in fast]
                optimizer.add_param_group(
                    {**group, "params": moved, "lr": group["lr"] * self.collator.recipe.graph_lr_factor}
                )
        return optimizer

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> LRScheduler:
        by_time_alone = num_training_steps == UNLIMITED_STEPS
        if by_time_alone:
            num_training_steps = self.expected_steps or self.estimate()[0]
        scheduler = super().create_scheduler(num_training_steps, optimizer)

        def fitted(schedule: Callable[..., float]) -> Callable[[int], float]:
            return lambda step: schedule(
                max(0 if by_time_alone else step, self.progress.time_share * num_training_steps)
            )

        if isinstance(scheduler, LambdaLR) and self.progress.max_seconds:
            scheduler.lr_lambdas = [fitted(schedule) for schedule in scheduler.lr_lambdas]
        return scheduler

    def _save_checkpoint(self, model: torch.nn.Module, trial: Any) -> None:
        self.check_finite(*model.parameters())
        self._before_saving()
        if self.store is not None:
            # First, because the trainer's state, which is written last, marks a checkpoint as whole.
            folder = Path(self._get_output_dir(trial), f"checkpoint-{self.state.global_step}")
            folder.mkdir(parents=True, exist_ok=True)
            self.store.save(folder / _STORE_FILE)
        super()._save_checkpoint(model, trial)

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
