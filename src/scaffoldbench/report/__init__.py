"""Runs on their way out (tables, pages, exports) and in (imports)."""
