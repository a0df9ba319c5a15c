"""`tasks mine`: tasks from a git repository's own history. `docs/mining.md` describes it."""
