"""Finding what hidden tests need that a statement does not give, from the code alone."""
