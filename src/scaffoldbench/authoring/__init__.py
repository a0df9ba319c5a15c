"""Creates, mines, validates and exports tasks, and sets up a project folder."""
