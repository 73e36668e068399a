"""`Trainer`, with validation on held-out links, a budget in minutes, and a stop at a loss that is not finite."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR, LRScheduler
from transformers import (
    PreTrainedModel,
    PrinterCallback,
    ProgressCallback,
    Trainer,
    TrainerState,
    TrainingArguments,
)
from transformers.trainer import TRAINER_STATE_NAME

from ..encoding.hardware import keep_freed_memory
from ..ranking import HeldOutLinks
from .progress import Counts, Progress

UNLIMITED_STEPS = 10**9
# Past this, a step recomputes its activations in the backward pass, which takes a third longer.
_MAX_ACTIVATION_BYTES = 6 * 2**30
_ACTIVATIONS_A_LAYER = 21  # in widths, for each token


def limit_memory(model: PreTrainedModel, batch: dict[str, Tensor], dtype: torch.dtype) -> None:
    """Have `model` recompute its activations, if those of a batch like this one would be too large."""
    config = model.config.get_text_config()
    token_layers = batch["attention_mask"].sum() * config.num_hidden_layers
    if "neighbor_attention_mask" in batch:
        token_layers += batch["neighbor_attention_mask"].sum() * config.num_neighbor_states
    if token_layers * config.hidden_size * _ACTIVATIONS_A_LAYER * dtype.itemsize > _MAX_ACTIVATION_BYTES:
        # transformers renamed this method within the range of versions that is supported.
        enable = getattr(model, "activation_checkpointing_enable", None)
        (enable or model.gradient_checkpointing_enable)()


class NetworkTrainer(Trainer):
    """What training PATTON and SMRC² share.

    Args:
        collator: has the `tokenizer` to save with the model.
        progress: holds the bound on training time, to which the learning rate's schedule is fitted.
        trial_batch: a typical batch, for `estimate`.
    """

    def __init__(
        self,
        model: PreTrainedModel,
        args: TrainingArguments,
        collator: Any,
        examples: Any,
        validation: HeldOutLinks,
        progress: Progress,
        trial_batch: dict[str, Tensor],
    ) -> None:
        keep_freed_memory()
        super().__init__(
            model, args, collator, examples, validation, processing_class=collator.tokenizer, callbacks=[progress]
        )
        self.remove_callback(ProgressCallback)
        self.remove_callback(PrinterCallback)
        self.trained, self.validation, self.progress, self._trial_batch = model, validation, progress, trial_batch
        self._before_saving: Callable[[], None] = lambda: None
        self.dtype = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(args.mixed_precision, torch.float32)
        self.expected_steps = 0

    def estimate(self) -> tuple[int, float]:
        """The steps and seconds that a whole run should take, from timing a trial batch that changes no weight."""
        devices = [self.args.device] if self.args.device.type == "cuda" else []
        for _ in range(2):
            # How many trials there are depends on the clock, so they must not use up random numbers.
            with self._trial(), torch.random.fork_rng(devices):
                start = time.perf_counter()
                with self.accelerator.autocast():
                    loss = self.trained.train()(**self._model_inputs(self._trial_batch)).loss
                loss.backward()
                loss.item()
                seconds = time.perf_counter() - start
            # A first call is slowed by warming up, which only shows in a short one.
            if seconds > 3:
                break
        self.trained.zero_grad()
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
        if checkpoint is not None:
            self.state = TrainerState.load_from_json(str(checkpoint / TRAINER_STATE_NAME))
            self.progress.restore(self.state)
        # A run that was stopped after its last checkpoint has no step left, but `train` would take one more.
        if checkpoint is not None and self.progress.is_over(self.state):
            self._load_from_checkpoint(str(checkpoint))
            if self.args.load_best_model_at_end and self.state.best_model_checkpoint:
                self._load_best_model()
        else:
            with contextlib.closing(self.progress):
                self.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)
        self.check_finite(*self.trained.parameters())
        return self.progress.counts.loss / self.state.global_step

    def validation_scores(self, prefix: str) -> dict[str, float]:
        raise NotImplementedError

    def evaluate(self, *_: Any, metric_key_prefix: str = "eval", **__: Any) -> dict[str, float]:
        metrics = self.validation_scores(metric_key_prefix)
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
        is_new = self.optimizer is None
        optimizer = super().create_optimizer(model)
        weights, rate = self._own_learning_rate()
        if is_new and (apart := {weight for weight in weights if weight.requires_grad}):
            for group in list(optimizer.param_groups):
                moved = [weight for weight in group["params"] if weight in apart]
                group["params"] = [weight for weight in group["params"] if weight not in apart]
                optimizer.add_param_group({**group, "params": moved, "lr": rate})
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
        # First, because the trainer's state, which is written last, marks a checkpoint as whole.
        self._save_more(Path(self._get_output_dir(trial), f"checkpoint-{self.state.global_step}"))
        super()._save_checkpoint(model, trial)

    def _save_more(self, checkpoint: Path) -> None:
        """Write any training state that `Trainer` does not know of."""

    def _own_learning_rate(self) -> tuple[Iterable[Tensor], float]:
        """Some weights, and their learning rate."""
        raise NotImplementedError

    def _model_inputs(self, batch: dict[str, Tensor]) -> dict[str, Any]:
        """Count the batch, and complete it."""
        raise NotImplementedError

    @contextlib.contextmanager
    def _trial(self) -> Iterator[None]:
        """What happens within leaves no trace in the training state."""
        counts, self.progress.counts = self.progress.counts, Counts()
        yield
        self.progress.counts = counts
