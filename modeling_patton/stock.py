"""Between a `PattonModel`'s text weights and the stock model of its backbone."""

import torch
from transformers import AutoModel, PreTrainedModel

from .backbones import config_from, renamed
from .families import own_name, stock_config
from .modeling_patton import PattonModel


def from_stock(model: PreTrainedModel, **settings: object) -> PattonModel:
    """A copy of a stock model, which encodes faster."""
    config = config_from(model.config.to_dict(), str(model.name_or_path), **settings)
    return PattonModel.from_weights(config, renamed(model.state_dict()), str(model.name_or_path))


def to_stock(model: PattonModel) -> PreTrainedModel:
    """A stock model with a copy of the weights, without the graph attention. Its pooler, if any, is untrained."""
    stock, own = AutoModel.from_config(stock_config(model.config)), model.state_dict()
    with torch.no_grad():
        for key, weight in stock.state_dict().items():
            name, third = own_name(key)
            if not name.startswith("pooler."):
                weight.copy_(own[name] if third is None else own[name].chunk(3)[third])
    return stock.eval()
