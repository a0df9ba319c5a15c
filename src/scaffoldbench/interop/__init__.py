"""Importing results from other tools, and exporting runs to them."""
