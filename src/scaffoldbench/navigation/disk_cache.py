"""An on-disk cache of outlines and embeddings, keyed by the content of the file that they come from."""

import sqlite3
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

from scaffoldbench.files import cache_dir
from scaffoldbench.navigation.languages import language_of
from scaffoldbench.navigation.sources import Sources, blob_id

# Trials of one task start together. The lock keeps them from all computing the same values.
_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)


@dataclass(frozen=True)
class DiskCache:
    """An SQLite cache that threads and processes share. Database errors are treated as cache misses."""

    name: str

    def get_or_compute(
        self, sources: Sources, blobs: dict[str, str], make: Callable[[bytes, str], bytes], *, batch: int
    ) -> dict[str, bytes]:
        """`make(content, language)` for each file, cached, in path order. Reads `batch` files at a time."""
        derived = self._by_path(blobs)
        missing = [path for path in blobs if path not in derived]
        for start in range(0, len(missing), batch):
            contents = sources.read({path: blobs[path] for path in missing[start : start + batch]})
            # Hash the content here: a wrong hash from one sandbox would poison the cache for other trials.
            actual = {path: blob_id(data) for path, data in contents.items()}
            with _locks[self.name]:
                derived |= self._by_path(actual)
                new = [path for path in contents if path not in derived]
                derived |= {path: make(contents[path], language_of(path) or "") for path in new}
                self.save({_key(path, actual[path]): derived[path] for path in new})
        return dict(sorted(derived.items()))

    def load(self, keys: Iterable[str]) -> dict[str, bytes]:
        found: dict[str, bytes] = {}
        with suppress(OSError, sqlite3.Error), self._connect() as database:
            for key in keys:
                found.update(database.execute("SELECT key, value FROM entries WHERE key = ?", [key]))
        return found

    def save(self, values: Mapping[str, bytes]) -> None:
        with suppress(OSError, sqlite3.Error), self._connect() as database:
            database.executemany("INSERT OR IGNORE INTO entries VALUES (?, ?)", values.items())

    def _by_path(self, blobs: dict[str, str]) -> dict[str, bytes]:
        keys = {path: _key(path, blob) for path, blob in blobs.items()}
        found = self.load(keys.values())
        return {path: found[key] for path, key in keys.items() if key in found}

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        path = cache_dir("navigation") / f"{self.name}.sqlite"
        with closing(sqlite3.connect(path, timeout=30)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB)")
            database.execute("BEGIN")
            yield database


def _key(path: str, blob: str) -> str:
    return f"{blob} {language_of(path)}"
