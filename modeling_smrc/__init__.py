"""SMRC², which joins a paper's text, entities and citations. Importing this registers it with the Auto classes."""

from transformers import AutoConfig, AutoModel, AutoModelForPreTraining

from .configuration_smrc import SmrcConfig
from .modeling_smrc import SmrcModel
from .training import SmrcForTraining

AutoConfig.register(SmrcConfig.model_type, SmrcConfig)
AutoModel.register(SmrcConfig, SmrcModel)
AutoModelForPreTraining.register(SmrcConfig, SmrcForTraining)

# These make `save_pretrained` copy the code into the checkpoint, for `trust_remote_code=True`.
SmrcConfig.register_for_auto_class()
SmrcModel.register_for_auto_class("AutoModel")
SmrcForTraining.register_for_auto_class("AutoModelForPreTraining")

__all__ = ["SmrcConfig", "SmrcForTraining", "SmrcModel"]
