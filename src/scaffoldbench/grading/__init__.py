"""Verifiers: they start the agent's sandbox, collect its work, and give the verdict."""
