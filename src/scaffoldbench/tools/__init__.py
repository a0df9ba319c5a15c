"""What a model can do in its sandbox."""
