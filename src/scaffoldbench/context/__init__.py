"""Context management: filtering tool output, and compacting the history to fit the context window."""
