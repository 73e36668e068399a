"""The two papers' studies, on any network."""
