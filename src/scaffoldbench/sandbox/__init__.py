"""Isolated places to run commands in: Docker containers, or local folders."""
