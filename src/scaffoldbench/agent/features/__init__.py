"""The design choices that a scaffold can turn on, one module each."""
