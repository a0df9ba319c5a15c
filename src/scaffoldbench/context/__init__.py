"""What enters the context window, and what leaves it."""
