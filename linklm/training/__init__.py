"""Pretraining: recipes, batches, the trainer and the run's folder."""
