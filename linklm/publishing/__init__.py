"""Cards, uploads to the Hub, and plain encoders."""
