"""HTML pages without JavaScript: a run's overview, and the viewer for trials and their requests."""
