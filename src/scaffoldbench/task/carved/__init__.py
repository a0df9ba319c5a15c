"""Carved tasks: finding the bodies of functions, and deriving the patches that remove and restore them."""
