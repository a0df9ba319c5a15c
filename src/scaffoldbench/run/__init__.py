"""Carrying out a plan: scheduling agents and grading, and keeping the run folder up to date."""
