"""Training SMRC², and embedding with it."""
