"""Ways to find code: the repo map, a language server, embeddings."""
