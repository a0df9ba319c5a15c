"""Who a sandbox belongs to, and whether they are still alive.

An owner holds a lock on a file in a folder of its own. The kernel releases the lock however the process ends,
so a dead run is told from a live one without trusting a process id or a clock.
"""

import fcntl
import json
import shutil
import subprocess
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Self

from scaffoldbench.files import cache_dir
from scaffoldbench.sandbox.locks import locked


class Owner:
    def __init__(self, folder: Path, lock: IO[bytes]) -> None:
        self.folder = folder
        self.id = folder.name
        self._lock = lock

    @classmethod
    def new(cls, *, engine: str | None) -> Self:
        """`engine` names the Docker engine that will hold its containers, if any."""
        folder = cache_dir("runs") / uuid.uuid4().hex[:16]
        with locked("owners"):
            folder.mkdir(mode=0o700)
            lock = (folder / "lock").open("wb")
            fcntl.flock(lock, fcntl.LOCK_EX)
            (folder / "owner.json").write_text(json.dumps({"cwd": str(Path.cwd()), "engine": engine}))
        return cls(folder, lock)

    @classmethod
    def dead(cls) -> Iterator[Self]:
        for folder in sorted(cache_dir("runs").glob("*/")):
            with locked("owners"):
                try:
                    lock = (folder / "lock").open("ab")
                except OSError:  # it has just left
                    continue
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    lock.close()
                    continue
            with lock:
                yield cls(folder, lock)

    def note(self, key: str) -> str | None:
        try:
            value: str | None = json.loads((self.folder / "owner.json").read_text())[key]
        except (OSError, ValueError):
            return None
        return value

    def new_path(self) -> Path:
        return self.folder / uuid.uuid4().hex[:12]

    def leave(self, *, tidy: bool = True) -> None:
        """Unless all is `tidy`, the folder stays, so that `clean` knows whose containers to remove."""
        if tidy:
            remove_tree(self.folder)
        self._lock.close()


def remove_tree(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # something in it was made read-only
        subprocess.run(["chmod", "-R", "u+rwX", folder], capture_output=True, check=False)
        shutil.rmtree(folder, ignore_errors=True)
