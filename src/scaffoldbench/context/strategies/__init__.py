"""The built-in compactors. A field of one is a parameter: `mask:keep=5`."""
