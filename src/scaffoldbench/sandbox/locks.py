"""Named file locks, which work across threads and processes and are released by a crash."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager

from scaffoldbench.files import cache_dir, content_hash


@contextmanager
def locked(name: str) -> Iterator[None]:
    with (cache_dir("locks") / content_hash(name)).open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
