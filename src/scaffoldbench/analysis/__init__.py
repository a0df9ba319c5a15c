"""Estimators, comparisons and audits: pure functions of a stored run."""
