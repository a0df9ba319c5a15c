"""What has been worked out from a file, kept on disk under the file's content."""

import sqlite3
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress

from scaffoldbench.files import cache_dir
from scaffoldbench.navigation.languages import language_of
from scaffoldbench.navigation.sources import Sources, blob_id

_FILES_PER_READ = 400

# Trials of one task start together, and would all do the same work.
_working: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)


def derive(
    store: str, sources: Sources, blobs: dict[str, str], make: Callable[[bytes, str], bytes]
) -> dict[str, bytes]:
    """`make(content, language)` for each file, in path order. Only files that are new to `store` are read."""
    derived = _load(store, blobs)
    missing = [path for path in blobs if path not in derived]
    for start in range(0, len(missing), _FILES_PER_READ):
        contents = sources.read({path: blobs[path] for path in missing[start : start + _FILES_PER_READ]})
        # Hashed again here: what a sandbox claims about a file must not reach another trial.
        actual = {path: blob_id(data) for path, data in contents.items()}
        with _working[store]:
            derived |= _load(store, actual)
            made = {p: make(data, language_of(p) or "") for p, data in contents.items() if p not in derived}
            _save(store, ((_key(path, actual[path]), value) for path, value in made.items()))
        derived |= made
    return dict(sorted(derived.items()))


def _key(path: str, blob: str) -> str:
    return f"{blob} {language_of(path)}"


def _load(store: str, blobs: dict[str, str]) -> dict[str, bytes]:
    found = {}
    with suppress(OSError, sqlite3.Error), _connect(store) as database:
        for path, blob in blobs.items():
            if row := database.execute(
                "SELECT value FROM files WHERE key = ?", [_key(path, blob)]
            ).fetchone():
                found[path] = row[0]
    return found


def _save(store: str, rows: Iterable[tuple[str, bytes]]) -> None:
    # A cache that is full, read-only or damaged costs time and nothing else.
    with suppress(OSError, sqlite3.Error), _connect(store) as database:
        database.executemany("INSERT OR IGNORE INTO files VALUES (?, ?)", rows)


@contextmanager
def _connect(store: str) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(cache_dir("navigation") / f"{store}.sqlite", timeout=30)) as database:
        database.execute("CREATE TABLE IF NOT EXISTS files (key TEXT PRIMARY KEY, value BLOB)")
        with database:
            database.execute("BEGIN")
            yield database
