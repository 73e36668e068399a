"""The scores as `evaluate.Metric` classes, which need no download."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from datasets import Features, Value
from datasets import Sequence as ListOf

from dataset_scripts.optional import require

from .formulas import RANKING_SCORES, classification_scores, ranking_scores

if TYPE_CHECKING:
    import evaluate
else:
    evaluate = require("evaluate", "evaluate", "linklm.metrics.modules")


class ClassificationMetric(evaluate.Metric):
    """Macro-F1, micro-F1 and accuracy. Predictions and references are class numbers, or class names."""

    def _info(self) -> evaluate.MetricInfo:
        kinds = [Features(predictions=Value(kind), references=Value(kind)) for kind in ("string", "int64")]
        return evaluate.MetricInfo(description=str(self.__doc__), citation="", features=kinds)

    def _compute(self, predictions: list, references: list) -> dict[str, float]:
        return classification_scores(predictions, references)


class RankingMetric(evaluate.Metric):
    """MRR, precision, recall and NDCG. For each query, give its candidates' scores, and 1 or 0 for each."""

    def _info(self) -> evaluate.MetricInfo:
        features = Features(predictions=ListOf(Value("float64")), references=ListOf(Value("int64")))
        return evaluate.MetricInfo(description=str(self.__doc__), citation="", features=features)

    def _compute(
        self, predictions: list[list[float]], references: list[list[int]], names: Sequence[str] = RANKING_SCORES
    ) -> dict[str, float]:
        lengths = np.array([len(row) for row in references])
        if lengths.tolist() != [len(row) for row in predictions]:
            raise ValueError("Give each query as many scores as references.")
        present = np.arange(lengths.max()) < lengths[:, None]
        scores, labels = np.zeros(present.shape), np.full(present.shape, -1)
        scores[present], labels[present] = np.concatenate(predictions), np.concatenate(references)
        return ranking_scores(scores, labels, names)
