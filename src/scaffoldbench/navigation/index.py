"""Builds the index of a repository: an outline of each source file, cached by the file's content."""

import json
from functools import cache
from importlib.metadata import version

from scaffoldbench.files import content_hash
from scaffoldbench.navigation.disk_cache import DiskCache
from scaffoldbench.navigation.languages import QUERIES
from scaffoldbench.navigation.outline import Outline, Symbol, outline, source_text
from scaffoldbench.navigation.signature import signature
from scaffoldbench.navigation.sources import Sources
from scaffoldbench.navigation.words import count_words
from scaffoldbench.user_code import source_hash

Index = dict[str, Outline]
"""Each file's outline by its path, in path order."""


def build_index(sources: Sources, blobs: dict[str, str]) -> Index:
    stored = DiskCache(f"outlines-{parser_version()}").get_or_compute(sources, blobs, _encode, batch=400)
    return {path: _decode(value) for path, value in stored.items()}


@cache
def parser_version() -> str:
    """A hash of everything that affects an outline, for cache keys."""
    grammars = [version(f"tree-sitter-{language}") for language in QUERIES if language != "tsx"]
    return content_hash(QUERIES, grammars, *map(source_hash, (outline, signature, count_words)))


def _encode(data: bytes, language: str) -> bytes:
    return json.dumps(outline(source_text(data), language), separators=(",", ":")).encode()


def _decode(value: bytes) -> Outline:
    symbols, *rest = json.loads(value)
    return Outline(list(map(Symbol._make, symbols)), *rest)
