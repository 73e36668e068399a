"""Language models for linked documents. Parts are imported on first use, so that nothing waits for torch."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .encoding.embed import embed as embed
    from .encoding.embedder import Embedder as Embedder
    from .network.network import Network as Network
    from .network.prepare import prepare as prepare
    from .plots.plot import plot as plot
    from .publishing.export import export as export
    from .smrc.collator import PaperCollator as PaperCollator
    from .smrc.train import train_smrc as train_smrc
    from .studies.run import run_studies as run_studies
    from .summaries.summarize import summarize as summarize
    from .tasks.evaluate import evaluate as evaluate
    from .tasks.finetune import finetune as finetune
    from .tasks.predict import predict as predict
    from .tasks.recommend import recommend as recommend
    from .training.collator import LinkCollator as LinkCollator
    from .training.pretrain import pretrain as pretrain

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
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULE_OF[name], __name__), name)
