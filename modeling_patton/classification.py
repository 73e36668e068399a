"""One class for each node."""

from torch import Tensor, nn
from torch.nn import functional as F
from transformers.modeling_outputs import SequenceClassifierOutput

from .configuration_patton import PattonConfig
from .modeling_patton import PattonModel, PattonPreTrainedModel
from .rows import send


class ClassHead(nn.Module):
    """A linear classifier. It also trains alone, on vectors that were computed beforehand."""

    def __init__(self, config: PattonConfig) -> None:
        super().__init__()
        self.linear = nn.Linear(config.hidden_size, len(config.id2label or ()))

    def forward(self, vectors: Tensor, labels: Tensor | None = None) -> SequenceClassifierOutput:
        logits = self.linear(vectors)
        loss = None if labels is None else F.cross_entropy(logits.float(), send(labels, logits.device))
        return SequenceClassifierOutput(loss=loss, logits=logits)


class PattonForSequenceClassification(PattonPreTrainedModel):
    def __init__(self, config: PattonConfig) -> None:
        super().__init__(config)
        self.patton = PattonModel(config)
        self.head = ClassHead(config)
        self.post_init()

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        labels: Tensor | None = None,
        return_dict: bool | None = None,
        **neighbors: Tensor,
    ) -> SequenceClassifierOutput | tuple[Tensor, ...]:
        """Give `logits`, `[batch, classes]`, and with `labels`, `[batch]`, the loss.

        Args:
            neighbors: the `neighbor_` arguments of `PattonModel.forward`.
        """
        encoded = self.patton(input_ids, attention_mask, token_type_ids, output_tokens=False, **neighbors)
        output = self.head(encoded.pooler_output, labels)
        return output.to_tuple() if return_dict is False else output
