"""Code navigation: the repo map, a language server client and semantic search."""
