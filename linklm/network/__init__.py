"""From tables to a `Network`, and its folder on disk. Nothing here imports torch."""
