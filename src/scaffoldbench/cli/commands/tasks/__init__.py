"""List, write, check and export tasks."""
