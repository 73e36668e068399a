"""PATTON's two pretraining objectives."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.utils import ModelOutput

from .bert import WordHead
from .configuration_patton import PattonConfig
from .modeling_patton import PattonModel, PattonPreTrainedModel
from .rows import send, take_rows

NOT_PREDICTED = -100


@dataclass
class PattonPretrainingOutput(ModelOutput):
    """`loss` is the weighted sum of the other two. An objective that is switched off is `None`."""

    loss: Tensor | None = None
    mnp_loss: Tensor | None = None
    nmlm_loss: Tensor | None = None


class PattonForPretraining(PattonPreTrainedModel):
    """Masked node prediction (MNP) and network-contextualized masked language modelling (NMLM)."""

    _tied_weights_keys = {"word_head.decoder.weight": "patton.embeddings.words.weight"}  # noqa: RUF012

    def __init__(self, config: PattonConfig) -> None:
        super().__init__(config)
        self.patton = PattonModel(config)
        self.word_head = WordHead(config)
        self.post_init()

    def get_output_embeddings(self) -> nn.Linear:
        return self.word_head.decoder

    def set_output_embeddings(self, new_embeddings: nn.Linear) -> None:
        self.word_head.decoder = new_embeddings

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        labels: Tensor,
        pairs: Tensor,
        negatives: Tensor,
        neighbor_input_ids: Tensor | None = None,
        neighbor_attention_mask: Tensor | None = None,
        neighbor_states: Tensor | None = None,
        neighbor_index: Tensor | None = None,
        is_key: Tensor | None = None,
        log_frequency: Tensor | None = None,
        candidate_words: Tensor | None = None,
    ) -> PattonPretrainingOutput:
        """Encode a batch of nodes once, and compute both losses. Neighbours are given as to `PattonModel`.

        Args:
            input_ids: `[nodes, length]`, already masked.
            labels: `[nodes, length]`, the true ids at the positions to predict, and -100 elsewhere.
            pairs: `[pairs, 2]`, the rows of a query and of its true key.
            negatives: `[nodes, nodes]`, true where the column serves as a negative for the row.
            is_key: `[nodes]`. NMLM is then a mean over the queries plus a mean over the keys, and not one mean.
            log_frequency: `[nodes]`, the log of each node's chance to be in a batch. MNP corrects for it.
            candidate_words: `[words]`, sorted ids that include every label. NMLM then chooses among these alone.
        """
        vectors, nmlm = self.encode(
            input_ids,
            attention_mask,
            labels,
            label_weights(labels, is_key),
            candidate_words,
            neighbor_input_ids=neighbor_input_ids,
            neighbor_attention_mask=neighbor_attention_mask,
            neighbor_states=neighbor_states,
            neighbor_index=neighbor_index,
        )
        config, mnp = self.config, self.mnp_loss(vectors, pairs, negatives, log_frequency)
        return PattonPretrainingOutput(
            loss=config.mnp_weight * mnp + config.nmlm_weight * nmlm,
            mnp_loss=mnp if config.mnp_weight else None,
            nmlm_loss=nmlm if config.nmlm_weight else None,
        )

    def encode(
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        labels: Tensor | None,
        weights: Tensor,
        words: Tensor | None,
        **neighbors: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        """Any of a batch's nodes' vectors, and their part of NMLM, by the whole batch's `label_weights`."""
        predicts = self.config.nmlm_weight > 0
        encoded = self.patton(input_ids, attention_mask, output_tokens=predicts, **neighbors)
        vectors, hidden, device = encoded.pooler_output, encoded.last_hidden_state, self.device
        if labels is None or not predicts:
            return vectors, torch.zeros((), device=device)
        nodes, columns = (labels != NOT_PREDICTED).nonzero(as_tuple=True)
        targets = labels[nodes, columns] if words is None else torch.searchsorted(words, labels[nodes, columns])
        masked = take_rows(hidden.flatten(0, 1), send(nodes * labels.shape[1] + columns, device))
        logits = self.word_head(masked, None if words is None else send(words, device))
        losses = F.cross_entropy(logits.float(), send(targets, device), reduction="none")
        # As a sum, a batch with no masked token gives zero where a mean would give NaN.
        return vectors, (losses * send(weights[nodes], device)).sum()

    def mnp_loss(self, vectors: Tensor, pairs: Tensor, negatives: Tensor, log_frequency: Tensor | None) -> Tensor:
        """From the whole batch's vectors."""
        device = vectors.device
        # Raw dot products reach the hundreds, where bf16 cannot tell close scores apart.
        with torch.autocast(device.type, enabled=False):
            scores = vectors.float() @ vectors.float().T * self.config.similarity_scale
        if log_frequency is not None:
            scores = scores - send(log_frequency, device)
        queries, keys = send(pairs, device).unbind(1)
        # A finite floor keeps the gradient finite for a query that has no negative.
        rivals = scores.masked_fill(~send(negatives, device), torch.finfo(scores.dtype).min).logsumexp(1)
        return F.softplus(rivals[queries] - scores[queries, keys]).mean()


def label_weights(labels: Tensor, is_key: Tensor | None) -> Tensor:
    """`[nodes]`, what each of a node's predicted tokens counts in NMLM."""
    counts = (labels != NOT_PREDICTED).sum(1)
    totals = (
        counts.sum().expand(len(counts))
        if is_key is None
        else torch.where(is_key, counts[is_key].sum(), counts[~is_key].sum())
    )
    return 1 / totals.clamp(min=1)
