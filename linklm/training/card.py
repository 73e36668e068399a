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


def model_card(backbone: str | Path, credit: str, recipe: dict[str, Any], results: dict[str, Any]) -> str:
    tables = {"results": json.dumps(results, indent=2), "recipe": json.dumps(recipe, indent=2)}
    return _CARD.format(metadata=_metadata(backbone, "feature-extraction"), credit=credit, **tables)


def task_card(start: str | Path, credit: str, results: dict[str, Any]) -> str:
    task = results["task"]
    return _TASK_CARD.format(
        metadata=_metadata(start, "text-classification" if task == "classification" else "feature-extraction"),
        task=task,
        credit=credit,
        function="recommend" if task == "links" else "predict",
        results=json.dumps(results, indent=2),
    )


def _metadata(start: str | Path, pipeline: str) -> str:
    # A folder's path means nothing to a reader, and is the user's own business.
    base_model = None if Path(start).exists() else str(start)
    tags = ["linklm", "patton"]
    return ModelCardData(library_name="transformers", pipeline_tag=pipeline, tags=tags, base_model=base_model).to_yaml()
