"""From an experiment to a folder of finished trials."""
