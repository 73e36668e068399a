"""A pretrained checkpoint's model card."""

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


def model_card(backbone: str | Path, credit: str, recipe: dict[str, Any], results: dict[str, Any]) -> str:
    metadata = ModelCardData(
        library_name="transformers",
        pipeline_tag="feature-extraction",
        tags=["linklm", "patton"],
        # A folder's path means nothing to a reader, and is the user's own business.
        base_model=None if Path(backbone).exists() else str(backbone),
    )
    tables = {"results": json.dumps(results, indent=2), "recipe": json.dumps(recipe, indent=2)}
    return _CARD.format(metadata=metadata.to_yaml(), credit=credit, **tables)
