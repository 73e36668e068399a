"""Checkpoints' model cards."""

import json
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCardData

_CARD = """\
---
{metadata}
---

# A PATTON text encoder

Pretrained with linklm on a network of linked texts. It encodes a text alone, or with the texts that it is linked to.
The dot product of two vectors is the model's similarity. {credit}

```python
from transformers import AutoModel, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(path, trust_remote_code=True)
model = AutoModel.from_pretrained(path, trust_remote_code=True)
vectors = model(**tokenizer(["A text."], padding=True, truncation=True, return_tensors="pt")).pooler_output
```

## Results

Scores that start with `backbone_` are for the starting model on text alone, `before_` for the graph-nested model
before training, and `eval_` after it. Each is an MRR on validation links, without smoothing.

```json
{results}
```

## Recipe

```json
{recipe}
```
"""
_TASK_CARD = """\
---
{metadata}
---

# A PATTON model for {task}

Fine-tuned with linklm on a network of linked texts. {credit}

```python
import linklm

results = linklm.{function}(path, network)
```

`AutoModel.from_pretrained(path, trust_remote_code=True)` gives its encoder.

## Results

Scores run from 0 to 1, and are means over the seeds.

```json
{results}
```
"""
_SMRC_CARD = """\
---
{metadata}
---

# An SMRC² model

Trained with linklm on papers' texts, entities and links. The dot product of two papers' vectors scores a link between
them. {credit}

```python
import linklm

vectors = linklm.embed(path, texts=["An abstract."])["embedding"]
```

`AutoModel.from_pretrained(path, trust_remote_code=True)` gives the model itself, which takes tensors.

## Results

Scores run from 0 to 1. Those that start with `eval_` are for validation links and labels.

```json
{results}
```

## Recipe

```json
{recipe}
```
"""


def model_card(
    backbone: str | Path, credit: str, recipe: dict[str, Any], results: dict[str, Any], kind: str = "patton"
) -> str:
    tables = {"results": json.dumps(results, indent=2), "recipe": json.dumps(recipe, indent=2)}
    card = _SMRC_CARD if kind == "smrc" else _CARD
    return card.format(metadata=_metadata(backbone, "feature-extraction", kind), credit=credit, **tables)


def task_card(start: str | Path, credit: str, results: dict[str, Any]) -> str:
    task = results["task"]
    return _TASK_CARD.format(
        metadata=_metadata(start, "text-classification" if task == "classification" else "feature-extraction"),
        task=task,
        credit=credit,
        function="recommend" if task == "links" else "predict",
        results=json.dumps(results, indent=2),
    )


def _metadata(start: str | Path, pipeline: str, kind: str = "patton") -> str:
    # A folder's path means nothing to a reader, and is the user's own business.
    base_model = None if Path(start).exists() else str(start)
    tags = ["linklm", kind]
    return ModelCardData(library_name="transformers", pipeline_tag=pipeline, tags=tags, base_model=base_model).to_yaml()
