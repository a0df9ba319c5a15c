"""The token audit: where the input tokens of a run went."""
