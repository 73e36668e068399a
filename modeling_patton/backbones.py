"""Reading other checkpoints: BERT-family models, and folders saved by the PATTON authors' code."""

import json
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedConfig
from transformers.modeling_utils import load_state_dict
from transformers.utils import cached_file

from .configuration_patton import PattonConfig

SHAPE_SETTINGS = (
    "vocab_size",
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "intermediate_size",
    "hidden_act",
    "hidden_dropout_prob",
    "attention_probs_dropout_prob",
    "max_position_embeddings",
    "type_vocab_size",
    "initializer_range",
    "layer_norm_eps",
    "pad_token_id",
)
# Applied in order, to each of a backbone's weight names.
_RENAMES = (
    (r"^(bert|cls|patton)\.", ""),
    (r"LayerNorm\.gamma$", "LayerNorm.weight"),
    (r"LayerNorm\.beta$", "LayerNorm.bias"),
    (r"^encoder\.layer\.", "layers."),
    (r"^encoder\.graph_attention\.", "graph_attention."),
    (r"\.(word|position|token_type)_embeddings\.", r".\1s."),
    (r"\.attention\.output\.dense\.", ".attention_output."),
    (r"\.attention\.output\.LayerNorm\.", ".attention_norm."),
    (r"\.intermediate\.dense\.", ".expand.dense."),
    (r"\.output\.dense\.", ".contract."),
    (r"\.output\.LayerNorm\.", ".output_norm."),
    (r"(\.transform)?\.LayerNorm\.", ".norm."),
    (r"^predictions\.bias$", "predictions.decoder.bias"),
    (r"^predictions\.", "word_head."),
)


def stored_config(name: str | Path) -> dict[str, Any]:
    """What the `config.json` of a folder or Hub model holds."""
    try:
        found, _ = PreTrainedConfig.get_config_dict(name)
    except OSError as error:
        raise OSError(
            f"Cannot load the model '{name}': give a folder with a config.json, or the id of a model on the Hub."
        ) from error
    if not found:
        raise OSError(f"'{name}' has no config.json: give a folder that holds a saved model.")
    return found


def read_config(name: str | Path, **settings: Any) -> PattonConfig:
    """The config for a PATTON model on the backbone `name`, with `settings` replacing its values."""
    return config_from(stored_config(name), name, **settings)


def config_from(found: dict[str, Any], name: str | Path, **settings: Any) -> PattonConfig:
    if unknown := sorted(set(settings) - set(PattonConfig().to_dict())):
        raise ValueError(f"PattonConfig has no setting {unknown[0]!r}.")
    # Checkpoints from before `model_type` was recorded are BERTs.
    kind = found.get("model_type", "bert")
    if kind == PattonConfig.model_type:
        return PattonConfig(**{**found, "auto_map": {}, **settings})
    if found.get("is_decoder") or found.get("position_embedding_type", "absolute") != "absolute":
        kind = "BERT decoder" if found.get("is_decoder") else f"BERT with {found['position_embedding_type']} positions"
    if kind != "bert":
        raise ValueError(
            f"'{name}' is a {kind} model, which is not supported as a backbone: use a BERT-family encoder, such as "
            "sentence-transformers/all-MiniLM-L6-v2 or google-bert/bert-base-uncased."
        )
    return PattonConfig(**{**{key: found[key] for key in SHAPE_SETTINGS if key in found}, **settings})


def read_weights(name: str | Path) -> dict[str, Tensor]:
    """The backbone's weights under this package's names, without a head class's prefix."""
    path = _find(name, "model.safetensors") or _find(name, "pytorch_model.bin")
    if path is None:
        raise OSError(f"'{name}' has no model.safetensors or pytorch_model.bin: give a model with one of them.")
    weights = {}
    for file in filter(None, [path, _find(name, "mlm_head.pt") if path.endswith(".bin") else None]):
        try:
            weights.update(load_state_dict(file, weights_only=True))
        except Exception as error:
            raise OSError(f"Cannot read the weights in {file}: copy or download the file again.") from error
    return renamed(weights)


def renamed(weights: dict[str, Tensor], join: bool = True) -> dict[str, Tensor]:
    """Under this package's names, in the same order.

    Args:
        join: add the weights that this package has as one, and the word head's decoder.
    """
    weights = {_rename(key): value for key, value in weights.items()}
    if not join:
        return weights
    for key in [key for key in weights if ".attention.self.query." in key]:
        parts = [weights.get(key.replace("query", part)) for part in ("query", "key", "value")]
        weights[key.replace("attention.self.query", "qkv")] = torch.cat([part for part in parts if part is not None])
    if "embeddings.words.weight" in weights:
        weights.setdefault("word_head.decoder.weight", weights["embeddings.words.weight"])
    return weights


def trained_pooling(name: str | Path) -> str | None:
    """The pooling that the model `name` was trained with as a text encoder, if it was."""
    found = stored_config(name)
    if found.get("model_type") == PattonConfig.model_type:
        return found["pooling"]
    if any("GraphFormers" in architecture for architecture in found.get("architectures") or []):
        return "cls"
    if path := _find(name, "1_Pooling/config.json"):
        modes = json.loads(Path(path).read_bytes())
        return "cls" if modes.get("pooling_mode_cls_token") or modes.get("pooling_mode") == "cls" else "mean"
    return None


def _find(name: str | Path, file: str) -> str | None:
    return cached_file(name, file, _raise_exceptions_for_missing_entries=False)


def _rename(key: str) -> str:
    for pattern, replacement in _RENAMES:
        key = re.sub(pattern, replacement, key)
    return key
