"""`Trainer` for a task: it keeps the checkpoint that validates best, and stops at a loss that is not finite."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from transformers import PrinterCallback, Trainer, TrainerState, TrainingArguments
from transformers.trainer import TRAINER_STATE_NAME

from ..metrics import compute_metrics


def with_selection(settings: dict[str, Any], has_validation: bool, every: float, score: str) -> dict[str, Any]:
    """The user's `TrainingArguments`, completed so that validating and saving coincide, and the best is kept.

    Args:
        every: steps between validations, or their share of all steps, unless the user chose.
    """
    strategy = settings.get("eval_strategy", settings.get("save_strategy", "steps"))
    if not has_validation or strategy == "no":
        return {**settings, "eval_strategy": "no", "load_best_model_at_end": False}
    every = settings.get("eval_steps", settings.get("save_steps", every))
    return {
        **{"eval_strategy": strategy, "eval_steps": every, "save_strategy": strategy, "save_steps": every},
        **{"load_best_model_at_end": settings.get("save_strategy") != "no", "metric_for_best_model": score},
        **settings,
    }


class TaskTrainer(Trainer):
    """Trains on examples that `collate` turns into batches.

    Args:
        penalty: added to the training loss.
    """

    def __init__(
        self,
        model: nn.Module,
        args: TrainingArguments,
        collate: Callable[[list], dict[str, Tensor]],
        train: Sequence | Any,
        validation: Sequence | Any,
        penalty: Callable[[], Tensor] | None = None,
    ) -> None:
        args.remove_unused_columns, args.label_names = False, ["labels"]
        super().__init__(
            model, args, collate, train, validation if len(validation) else None, compute_metrics=compute_metrics
        )
        self.remove_callback(PrinterCallback)
        # The losses are means, which `Trainer` must divide by the accumulation steps.
        self.model_accepts_loss_kwargs = False
        self.penalty = penalty

    def run(self, checkpoint: Path | None) -> None:
        """Train, from `checkpoint` if there is one."""
        if checkpoint is not None:
            self.state = TrainerState.load_from_json(str(checkpoint / TRAINER_STATE_NAME))
        # From a run's last checkpoint, `train` would take one step more.
        if checkpoint is not None and self.state.global_step >= self.state.max_steps:
            self._load_from_checkpoint(self.state.best_model_checkpoint or str(checkpoint))
        else:
            self.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        outputs = model(**inputs)
        loss = outputs.loss + self.penalty() if self.penalty and model.training else outputs.loss
        if not loss.isfinite():
            raise FloatingPointError(
                f"Training stopped after {self.state.global_step:,} steps: the loss is not finite. "
                f"Lower --learning_rate, which was {self.args.learning_rate:g}."
            )
        return (loss, outputs) if return_outputs else loss
