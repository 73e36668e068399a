"""SMRC²'s training head: classes, the constraint between the two views, and masked links."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import initialization as init
from transformers.modeling_outputs import SequenceClassifierOutput
from transformers.utils import ModelOutput

from .configuration_smrc import SmrcConfig
from .constraints import view_distance
from .modeling_smrc import SmrcModel, SmrcOutput, SmrcPreTrainedModel

UNLABELLED = -100
_HEAD_WIDTH = 128


@dataclass
class SmrcTrainingOutput(ModelOutput):
    """`loss` is the weighted sum of the other three, each of which is `None` where it does not apply."""

    loss: Tensor | None = None
    logits: Tensor | None = None
    class_loss: Tensor | None = None
    constraint_loss: Tensor | None = None
    link_loss: Tensor | None = None


def _perceptron(inputs: int, config: SmrcConfig) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, _HEAD_WIDTH),
        nn.ReLU(),
        nn.Dropout(config.dropout),
        nn.Linear(_HEAD_WIDTH, config.num_classes),
    )


class Classifier(nn.Module):
    """From `pooler_output` to the classes."""

    def __init__(self, config: SmrcConfig) -> None:
        super().__init__()
        self.layers = _perceptron(config.vector_size, config)

    def forward(self, vectors: Tensor) -> SequenceClassifierOutput:
        return SequenceClassifierOutput(logits=self.layers(vectors * vectors.shape[1] ** 0.5).float())


class SmrcForTraining(SmrcPreTrainedModel):
    """Trains on whichever terms the data supports.

    Attributes:
        class_costs: `[classes, classes]`, the ground cost of the transport. It is not trained, so it cannot shrink.
    """

    class_costs: Tensor

    def __init__(self, config: SmrcConfig) -> None:
        super().__init__(config)
        self.smrc = SmrcModel(config)
        self.link_bias = nn.Parameter(torch.zeros(())) if config.link_loss == "binary" else None
        self.classifier = Classifier(config) if config.num_classes else None
        widths = [config.text_config.hidden_size, config.entity_size]
        self.view_heads = nn.ModuleList(_perceptron(each, config) for each in [*widths, sum(widths)] if self.classifier)
        self.register_buffer("class_costs", 1 - torch.eye(config.num_classes))
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, SmrcForTraining):
            init.copy_(module.class_costs, 1 - torch.eye(self.config.num_classes))
            if module.link_bias is not None:
                init.constant_(module.link_bias, -0.5)

    def forward(
        self,
        labels: Tensor | None = None,
        links: Tensor | None = None,
        masked_links: Tensor | None = None,
        rivals: Tensor | None = None,
        **papers: Any,
    ) -> SmrcTrainingOutput:
        """Give the loss, and with classes, `logits`, `[papers, classes]`.

        Args:
            labels: `[papers]`, with -100 for a paper that has none.
            links: `[links, 2]`, those that carry messages.
            masked_links: `[links, 2]`, those to recover. They must not be among `links`.
            rivals: rows of the papers that make the non-links, with each paper that they are not linked to. By
                default, all.
            papers: the other arguments of `SmrcModel.forward`.
        """
        config, encoded = self.config, self.smrc(links=links, **papers)
        vectors = encoded.pooler_output
        loss, output = vectors[:0].sum(), {}
        if self.classifier is not None:
            output = self._class_terms(self.classifier(vectors).logits, encoded, labels)
            loss = loss + output.get("class_loss", 0) + config.constraint_weight * output.get("constraint_loss", 0)
        if masked_links is not None:
            known = masked_links if links is None else torch.cat([links, masked_links])
            output["link_loss"] = self._link_loss(vectors, masked_links, known, rivals)
            loss = loss + config.link_weight * output["link_loss"]
        return SmrcTrainingOutput(loss=loss, **output)

    def _class_terms(self, logits: Tensor, encoded: SmrcOutput, labels: Tensor | None) -> dict[str, Tensor]:
        assert encoded.text_output is not None
        assert encoded.entity_output is not None
        views = [encoded.text_output, encoded.entity_output]
        by_view = [head(view) for head, view in zip(self.view_heads, [*views, torch.cat(views, dim=1)], strict=True)]
        terms = {"logits": logits}
        if labels is not None:
            # As a sum, a batch with no label gives zero where a mean would give NaN.
            final, *others = (F.cross_entropy(each.float(), labels, reduction="sum") for each in [logits, *by_view])
            terms["class_loss"] = (final + torch.stack(others).mean()) / (labels != UNLABELLED).sum().clamp(min=1)
        if self.config.constraint != "none":
            text, entities, _ = (each[: self.config.constraint_papers] for each in by_view)
            terms["constraint_loss"] = view_distance(self.config.constraint, text, entities, self.class_costs).mean()
        return terms

    def _link_loss(self, vectors: Tensor, masked: Tensor, known: Tensor, rivals: Tensor | None) -> Tensor:
        rows = torch.arange(len(vectors), device=vectors.device)
        rivals = rows if rivals is None else rivals
        # Papers that are no rivals share a spare last column.
        column_of = torch.full_like(rows, len(rivals)).index_put_((rivals,), rows[: len(rivals)])
        is_link = torch.zeros(len(rows), len(rivals) + 1, dtype=torch.bool, device=vectors.device)
        is_link[known, column_of[known.flip(1)]] = is_link[rows, column_of] = True
        is_link = is_link[:, :-1]

        ends = F.embedding(masked, vectors)
        true, false = (ends[:, 0] * ends[:, 1]).sum(1), (vectors @ vectors[rivals].T).float()
        scale, count = self.config.link_scale, max(len(masked), 1)
        if self.link_bias is None:
            # A finite floor keeps the gradient finite for a paper that is linked to every rival.
            others = (scale * false).masked_fill(is_link, torch.finfo(false.dtype).min).logsumexp(1)
            return F.softplus(others[masked] - scale * true[:, None]).sum() / (2 * count)
        misses = F.softplus(-scale * (true + self.link_bias)).sum() / count
        return misses + (F.softplus(scale * (false + self.link_bias)) * ~is_link).sum() / (~is_link).sum().clamp(min=1)
