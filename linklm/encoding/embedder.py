"""A checkpoint, loaded once and ready to embed."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from modeling_patton import PattonConfig, PattonModel
from modeling_patton.backbones import stored_config

from ..network.network import Network
from .encoder import Encoder
from .hardware import best_device, has_fast_bf16
from .tokens import Tokens, load_tokenizer


class Embedder:
    """Gives `[texts, width]` arrays of fp32 vectors, whose dot product is the model's similarity.

    Args:
        model: a checkpoint's folder or Hub id.
        max_length: tokens a text. By default, as in training.
        bf16: by default, where the hardware has it.
        progress: whether to show a bar for work that takes a while.
    """

    def __init__(
        self,
        model: str | Path,
        max_length: int | None = None,
        bf16: bool | None = None,
        use_cpu: bool = False,
        progress: bool = True,
    ) -> None:
        if stored_config(model).get("model_type") != PattonConfig.model_type:
            raise ValueError(
                f"'{model}' is not a PATTON checkpoint: give --model the --output_dir of `linklm pretrain`."
            )
        device = best_device(use_cpu)
        patton = PattonModel.from_backbone(model).to(device)
        self.config = patton.config
        self.tokenizer = load_tokenizer(model, self.config.vocab_size)
        limit = self.config.max_position_embeddings
        self.max_length = min(self.tokenizer.model_max_length, limit) if max_length is None else max_length
        if self.max_length > limit:
            raise ValueError(f"--max_length is {max_length}, and the model takes at most {limit} tokens.")
        dtype = torch.bfloat16 if (has_fast_bf16(device) if bf16 is None else bf16) else torch.float32
        self._encoder = Encoder(patton, dtype, progress)

    def encode(self, texts: Sequence[str] | pa.ChunkedArray) -> NDArray[np.float32]:
        """Each text alone."""
        return self._encoder.embed(Tokens(text_array(texts), self.tokenizer, self.max_length)).numpy()

    def encode_network(
        self, network: Network, nodes: NDArray | None = None, smoothing: bool = True
    ) -> NDArray[np.float32]:
        """The nodes in the rows `nodes`, or all, with neighbours from every link of the network's own relations."""
        tokens = Tokens(network.nodes["text"], self.tokenizer, self.max_length)
        weights = (smoothing and self.config.smoothing_weights) or ()
        return self._encoder.embed(tokens, network.graph(), nodes, weights).numpy()


def text_array(texts: Sequence[str] | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """One text or many as an Arrow column, with "" for a missing one."""
    if isinstance(texts, pa.Array | pa.ChunkedArray):
        return texts
    return pa.array([texts] if isinstance(texts, str) else texts, pa.string(), from_pandas=True).fill_null("")
