"""Presents results as terminal tables, Markdown, JUnit XML and HTML pages."""
