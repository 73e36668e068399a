"""Between a `PattonModel`'s text weights and the stock model of its backbone."""

import torch
from transformers import BertConfig, BertModel, PreTrainedModel

from .backbones import SHAPE_SETTINGS, config_from, renamed
from .modeling_patton import PattonModel


def from_stock(model: PreTrainedModel, **settings: object) -> PattonModel:
    """A copy of a stock BERT, which encodes faster."""
    config = config_from(model.config.to_dict(), str(model.name_or_path), **settings)
    return PattonModel.from_weights(config, renamed(model.state_dict()), str(model.name_or_path))


def to_stock(model: PattonModel) -> PreTrainedModel:
    """A stock BERT with a copy of the weights, without the graph attention."""
    stock = BertModel(
        BertConfig(**{name: getattr(model.config, name) for name in SHAPE_SETTINGS}), add_pooling_layer=False
    )
    weights, own = stock.state_dict(), model.state_dict()
    with torch.no_grad():
        for name, weight in zip(renamed(weights, join=False), weights.values(), strict=True):
            layer, is_part, part = name.partition("attention.self.")
            if is_part:
                role, kind = part.split(".")
                weight.copy_(own[f"{layer}qkv.{kind}"].chunk(3)[("query", "key", "value").index(role)])
            else:
                weight.copy_(own[name])
    return stock.eval()
