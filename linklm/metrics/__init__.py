"""Every score that linklm reports, computed in one place."""

from .formulas import Places, classification_scores, compute_metrics, ranking_scores

__all__ = ["Places", "classification_scores", "compute_metrics", "ranking_scores"]
