"""Distances between the class distributions that the two views predict for each paper."""

import math

import numpy as np
import torch
from torch import Tensor


def wasserstein(first: Tensor, second: Tensor, costs: Tensor) -> Tensor:
    """The exact cost of moving each row of `first` onto that of `second`.

    Args:
        first: `[papers, classes]`, probabilities, like `second`.
        costs: `[classes, classes]`.

    Returns:
        `[papers]`.
    """
    # It takes a second to import, and only training needs it.
    import ot

    sources, targets = (rows.detach().cpu().double().numpy() for rows in (first, second))
    ground = costs.cpu().double().numpy()
    duals = np.full((2, *sources.shape), np.nan)
    for row in np.flatnonzero(np.isfinite(sources + targets).all(1)):
        _, log = ot.emd(sources[row] / sources[row].sum(), targets[row] / targets[row].sum(), ground, log=True)
        duals[:, row] = log["u"], log["v"]
    # At the optimum the dual objective equals the cost, and the duals are its gradient.
    of_first, of_second = torch.from_numpy(duals).to(first)
    return (of_first * first + of_second * second).sum(1)


def view_distance(kind: str, text_logits: Tensor, entity_logits: Tensor, costs: Tensor) -> Tensor:
    """`[papers]`, by `"wasserstein"`, `"kl"` (of the entity view from the text view) or `"js"`."""
    text, entity = text_logits.float().log_softmax(1), entity_logits.float().log_softmax(1)
    if kind == "wasserstein":
        return wasserstein(text.exp(), entity.exp(), costs)
    if kind == "kl":
        return _divergence(text, entity)
    middle = torch.logaddexp(text, entity) - math.log(2)
    return (_divergence(text, middle) + _divergence(entity, middle)) / 2


def _divergence(log_first: Tensor, log_second: Tensor) -> Tensor:
    return (log_first.exp() * (log_first - log_second)).sum(1)
