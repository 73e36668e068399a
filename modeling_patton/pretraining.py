"""PATTON's two pretraining objectives."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.utils import ModelOutput

from .bert import WordHead
from .configuration_patton import PattonConfig
from .modeling_patton import PattonModel, PattonPreTrainedModel
from .rows import take_rows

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
        config = self.config
        encoded = self.patton(
            input_ids,
            attention_mask,
            neighbor_input_ids=neighbor_input_ids,
            neighbor_attention_mask=neighbor_attention_mask,
            neighbor_states=neighbor_states,
            neighbor_index=neighbor_index,
            output_tokens=config.nmlm_weight > 0,
        )
        loss, mnp, nmlm = torch.zeros((), device=input_ids.device), None, None
        if config.mnp_weight:
            mnp = self._mnp_loss(encoded.pooler_output, pairs, negatives, log_frequency)
            loss = loss + config.mnp_weight * mnp
        if config.nmlm_weight:
            nmlm = self._nmlm_loss(encoded.last_hidden_state, labels, is_key, candidate_words)
            loss = loss + config.nmlm_weight * nmlm
        return PattonPretrainingOutput(loss=loss, mnp_loss=mnp, nmlm_loss=nmlm)

    def _mnp_loss(self, vectors: Tensor, pairs: Tensor, negatives: Tensor, log_frequency: Tensor | None) -> Tensor:
        # Raw dot products reach the hundreds, where bf16 cannot tell close scores apart.
        with torch.autocast(vectors.device.type, enabled=False):
            scores = vectors.float() @ vectors.float().T * self.config.similarity_scale
        if log_frequency is not None:
            scores = scores - log_frequency
        queries, keys = pairs.unbind(1)
        # A finite floor keeps the gradient finite for a query that has no negative.
        rivals = scores.masked_fill(~negatives, torch.finfo(scores.dtype).min).logsumexp(1)
        return F.softplus(rivals[queries] - scores[queries, keys]).mean()

    def _nmlm_loss(self, hidden: Tensor, labels: Tensor, is_key: Tensor | None, words: Tensor | None) -> Tensor:
        nodes, columns = (labels != NOT_PREDICTED).nonzero(as_tuple=True)
        targets = labels[nodes, columns]
        logits = self.word_head(take_rows(hidden.flatten(0, 1), nodes * labels.shape[1] + columns), words)
        targets = targets if words is None else torch.searchsorted(words, targets)
        losses = F.cross_entropy(logits.float(), targets, reduction="none")
        sides = torch.zeros_like(nodes) if is_key is None else is_key[nodes].long()
        # As a sum, a batch with no masked token gives zero where a mean would give NaN.
        return (losses / sides.bincount()[sides]).sum()
