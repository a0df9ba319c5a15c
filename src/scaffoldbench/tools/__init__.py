"""The tools that a model can call, and the interface for writing more."""
