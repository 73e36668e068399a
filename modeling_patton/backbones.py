"""Reading other checkpoints: stock encoders, and folders saved by the PATTON authors' code."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedConfig
from transformers.modeling_utils import load_state_dict
from transformers.utils import cached_file

from .configuration_patton import PattonConfig
from .families import own_name, own_settings, unsupported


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
    if found.get("model_type") == PattonConfig.model_type:
        return PattonConfig(**{**found, "auto_map": {}, **settings})
    if kind := unsupported(found):
        raise ValueError(
            f"'{name}' is a {kind} model, which is not supported as a backbone: use a BERT, RoBERTa, XLM-R, DistilBERT "
            "or ModernBERT encoder, such as sentence-transformers/all-MiniLM-L6-v2."
        )
    return PattonConfig(**{**own_settings(found), **settings})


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


def renamed(stock: dict[str, Tensor]) -> dict[str, Tensor]:
    """Under this package's names, with queries, keys and values joined, and with the word head's decoder."""
    parts: dict[str, dict[int, Tensor]] = {}
    for key, weight in stock.items():
        name, third = own_name(key)
        parts.setdefault(name, {})[third or 0] = weight
    weights = {
        name: torch.cat([each[third] for third in sorted(each)]) if len(each) > 1 else each.popitem()[1]
        for name, each in parts.items()
    }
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
