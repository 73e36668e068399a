"""Extractive summaries of groups of papers."""
