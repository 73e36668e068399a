"""PATTON, a graph-nested Transformer. Importing this package registers it with the Auto classes."""

from transformers import AutoConfig, AutoModel, AutoModelForPreTraining, AutoModelForSequenceClassification

from .classification import PattonForSequenceClassification
from .configuration_patton import PattonConfig
from .modeling_patton import PattonModel
from .pretraining import PattonForPretraining
from .retrieval import PattonForRetrieval

AutoConfig.register(PattonConfig.model_type, PattonConfig)
AutoModel.register(PattonConfig, PattonModel)
AutoModelForPreTraining.register(PattonConfig, PattonForPretraining)
AutoModelForSequenceClassification.register(PattonConfig, PattonForSequenceClassification)

# These make `save_pretrained` copy the code into the checkpoint, for `trust_remote_code=True`.
PattonConfig.register_for_auto_class()
PattonModel.register_for_auto_class("AutoModel")
PattonForPretraining.register_for_auto_class("AutoModelForPreTraining")
PattonForSequenceClassification.register_for_auto_class("AutoModelForSequenceClassification")

__all__ = [
    "PattonConfig",
    "PattonForPretraining",
    "PattonForRetrieval",
    "PattonForSequenceClassification",
    "PattonModel",
]
