"""Mines tasks from a git repository's history, for `tasks mine`. docs/mining.md describes it."""
