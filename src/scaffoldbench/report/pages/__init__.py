"""A run as web pages, with no script in them: an overview, and a viewer for each request."""
