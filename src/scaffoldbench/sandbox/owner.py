"""Records which process owns each sandbox, so that a crashed run can be told from a live one.

An owner holds a lock on a file in its own folder. The kernel releases the lock however the process ends, so
no process id or clock has to be trusted.
"""

import fcntl
import json
import shutil
import socket
import subprocess
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Self

from scaffoldbench.files import cache_dir, content_hash
from scaffoldbench.sandbox.locks import locked

RECLAIMING = "reclaiming"
"""The lock that is held while stored images and files are removed."""


class Owner:
    """A run's locked folder in the cache. Its id labels the run's containers and snapshots."""

    def __init__(self, folder: Path, lock: IO[bytes]) -> None:
        self.folder = folder
        self.id = folder.name
        self._lock = lock

    @classmethod
    def new(cls, *, engine: str | None) -> Self:
        """Create and lock a new owner. `engine` names the Docker engine of its containers, if any."""
        folder = cache_dir("runs") / (_cache_id() + uuid.uuid4().hex[:8])
        with locked("owners"):
            folder.mkdir(mode=0o700)
            lock = (folder / "lock").open("wb")
            fcntl.flock(lock, fcntl.LOCK_EX)
            (folder / "owner.json").write_text(json.dumps({"cwd": str(Path.cwd()), "engine": engine}))
        with locked(RECLAIMING):  # a `clean` that began before this owner did must end first
            return cls(folder, lock)

    @classmethod
    def dead(cls) -> Iterator[Self]:
        """The owners whose process has ended without cleaning up."""
        for folder in sorted(cache_dir("runs").glob("*/")):
            with locked("owners"):
                try:
                    lock = (folder / "lock").open("ab")
                except OSError:  # the folder has just been removed
                    continue
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    lock.close()
                    continue
            with lock:
                yield cls(folder, lock)

    @staticmethod
    def any_is_live() -> bool:
        dead = {owner.folder for owner in Owner.dead()}
        return any(folder not in dead for folder in cache_dir("runs").glob("*/"))

    @staticmethod
    def is_forgotten(owner_id: str) -> bool:
        """Whether it was an owner in this cache, and its folder has been removed."""
        return owner_id.startswith(_cache_id()) and not (cache_dir("runs") / owner_id).exists()

    def metadata(self, key: str) -> str | None:
        try:
            value: str | None = json.loads((self.folder / "owner.json").read_text())[key]
        except (OSError, ValueError):
            return None
        return value

    def new_path(self) -> Path:
        return self.folder / uuid.uuid4().hex[:12]

    def release(self, *, keep_folder: bool = False) -> None:
        """Release the lock. With `keep_folder`, `clean` can later find and remove the owner's containers."""
        if not keep_folder:
            remove_tree(self.folder)
        self._lock.close()


def _cache_id() -> str:
    """Tells this cache's owners from those of other users and machines on the same engine."""
    path = cache_dir("runs").with_name("id")
    with locked("cache id"):
        if not path.exists():
            path.write_text(uuid.uuid4().hex)
        return content_hash(path.read_text(), str(path), socket.gethostname())[:8]


def remove_tree(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # something in it was made read-only
        subprocess.run(["chmod", "-R", "u+rwX", folder], capture_output=True, check=False)
        shutil.rmtree(folder, ignore_errors=True)
