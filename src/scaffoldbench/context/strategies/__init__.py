"""The built-in compactors. Their fields are the parameters that users set, as in `mask:keep=5`."""
