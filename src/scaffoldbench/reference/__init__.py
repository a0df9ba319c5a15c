"""The built-in `reference` and `nothing` models, which check the harness and need no key."""
