"""The embedding index behind semantic search: files are split into chunks, and each chunk is embedded."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from scaffoldbench.files import content_hash
from scaffoldbench.navigation.disk_cache import DiskCache
from scaffoldbench.navigation.embedder import Embedder
from scaffoldbench.navigation.index import parser_version
from scaffoldbench.navigation.outline import is_readable, outline, source_text
from scaffoldbench.navigation.paths import is_test
from scaffoldbench.navigation.sources import Sources
from scaffoldbench.user_code import source_hash

_MIN_CHUNK = 200
_MAX_CHUNK = 1000


class Chunk(NamedTuple):
    """A range of a file's lines, and the first symbol in it."""

    first_line: int
    last_line: int
    symbol: str


class Hit(NamedTuple):
    """A search result, with its cosine similarity to the query."""

    path: str
    chunk: Chunk
    similarity: float


@dataclass(frozen=True)
class SemanticIndex:
    """Searches a repository's chunks by cosine similarity. Embeddings are cached on disk."""

    embedder: Embedder
    tests: bool = False

    def search(self, sources: Sources, query: str, limit: int, under: str = "") -> list[Hit]:
        """The nearest chunks of the files as they are now, in the file or folder `under` if one is given."""
        wanted = self.embedder.embed(query)
        hits = []
        for path, stored in self.update(sources, under).items():
            spans, _, vectors = stored.partition(b"\n")
            similarities = np.frombuffer(vectors, np.float16).reshape(-1, len(wanted)) @ wanted
            chunks = map(Chunk._make, json.loads(spans))
            hits += [Hit(path, *pair) for pair in zip(chunks, similarities.tolist(), strict=True)]
        return sorted(hits, key=lambda hit: -hit.similarity)[:limit]

    def update(self, sources: Sources, under: str = "") -> dict[str, bytes]:
        """Embed the files that are not cached yet, and return every file's encoded chunks and vectors."""

        def keep(path: str) -> bool:
            return (self.tests or not is_test(path)) and (not under or f"{path}/".startswith(f"{under}/"))

        store = DiskCache(f"chunks-{content_hash(self.embedder.key, parser_version(), source_hash(self))}")
        # Small batches, so that an interruption is noticed soon and loses little work.
        return store.get_or_compute(sources, sources.listing(keep), self._embed_file, batch=4)

    def _embed_file(self, data: bytes, language: str) -> bytes:
        # Vectors are also cached by chunk, since an edit leaves most of a file's chunks unchanged.
        store = DiskCache(f"vectors-{self.embedder.key}")
        chunks = dict(chunks_of(source_text(data), language))
        keys = {text: content_hash(text) for text in chunks.values()}
        known = store.load(keys.values())
        new = {
            key: self.embedder.embed(text).astype(np.float16).tobytes()
            for text, key in keys.items()
            if key not in known
        }
        store.save(new)
        known |= new
        return json.dumps(list(chunks)).encode() + b"\n" + b"".join(known[keys[t]] for t in chunks.values())


def chunks_of(text: str, language: str) -> Iterator[tuple[Chunk, str]]:
    """Each chunk with its text to embed. It splits at definitions, merging short and splitting long ones."""
    if not is_readable(text):
        return
    lines = text.removesuffix("\n").split("\n")
    symbols = outline(text, language).symbols
    definitions = {symbol.first_line - 1 for symbol in symbols}
    owners = [""] * len(lines)
    for symbol in symbols:  # inner symbols come later, and overwrite
        for row in range(symbol.first_line - 1, min(symbol.last_line, len(lines))):
            owners[row] = symbol.qualified

    starts, size = [0], 0
    for row, line in enumerate(map(str.strip, lines)):
        if size >= _MIN_CHUNK and (row in definitions or size + len(line) > _MAX_CHUNK):
            starts.append(row)
            size = 0
        size += len(line)
    for start, end in pairwise([*starts, len(lines)]):
        if body := " ".join(" ".join(lines[start:end]).split()):
            owner = next(filter(None, owners[start:end]), "")
            yield Chunk(start + 1, end, owner), f"{owner} {body}"
