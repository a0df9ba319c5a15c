"""Deciding which stored trials still hold when a run is resumed, and which need grading or running again."""
