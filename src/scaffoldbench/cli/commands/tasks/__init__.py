"""List, create, mine, check and export tasks."""
