"""Language models for linked documents. Parts are imported on first use, so that nothing waits for torch."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .encoding.embed import embed
    from .encoding.embedder import Embedder
    from .network.network import Network
    from .network.prepare import prepare
    from .plots.plot import plot
    from .publishing.export import export
    from .smrc.collator import PaperCollator
    from .smrc.train import train_smrc
    from .studies.run import run_studies
    from .summaries.summarize import summarize
    from .tasks.evaluate import evaluate
    from .tasks.finetune import finetune
    from .tasks.predict import predict
    from .tasks.recommend import recommend
    from .training.collator import LinkCollator
    from .training.pretrain import pretrain

_MODULE_OF = {
    "Embedder": ".encoding.embedder",
    "LinkCollator": ".training.collator",
    "Network": ".network.network",
    "PaperCollator": ".smrc.collator",
    "embed": ".encoding.embed",
    "evaluate": ".tasks.evaluate",
    "export": ".publishing.export",
    "finetune": ".tasks.finetune",
    "plot": ".plots.plot",
    "predict": ".tasks.predict",
    "prepare": ".network.prepare",
    "pretrain": ".training.pretrain",
    "recommend": ".tasks.recommend",
    "run_studies": ".studies.run",
    "summarize": ".summaries.summarize",
    "train_smrc": ".smrc.train",
}
__all__ = [
    "Embedder",
    "LinkCollator",
    "Network",
    "PaperCollator",
    "embed",
    "evaluate",
    "export",
    "finetune",
    "plot",
    "predict",
    "prepare",
    "pretrain",
    "recommend",
    "run_studies",
    "summarize",
    "train_smrc",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULE_OF[name], __name__), name)
