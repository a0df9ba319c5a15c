"""A commit of a git clone, read from its objects with no checkout."""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from scaffoldbench.navigation.sources import MAX_SOURCE_BYTES, is_source


@dataclass(frozen=True)
class CommitSources:
    clone: Path
    commit: str

    def exists(self) -> bool:
        return self.clone.is_dir() and b" commit " in self._git("cat-file", "--batch-check", ask=self.commit)

    def listing(self, keep: Callable[[str], bool] = bool) -> dict[str, str]:
        blobs = {}
        for entry in self._git("ls-tree", "-rz", self.commit).decode(errors="surrogateescape").split("\0"):
            about, _, path = entry.partition("\t")
            if about.startswith("100") and is_source(path) and keep(path):
                blobs[path] = about.split()[2]
        return blobs

    def read(self, blobs: dict[str, str]) -> dict[str, bytes]:
        batch = self._git("cat-file", "--batch", ask="\n".join(blobs.values()))
        found, position = {}, 0
        for path in blobs:
            start = batch.index(b"\n", position) + 1
            size = batch[position:start].split()[-1]
            position = start
            if size.isdigit():  # otherwise "missing", from a partial clone
                position += int(size) + 1
                if int(size) <= MAX_SOURCE_BYTES:
                    found[path] = batch[start : position - 1]
        return found

    def _git(self, *arguments: str, ask: str = "") -> bytes:
        command = ["git", "-C", str(self.clone), *arguments]
        return subprocess.run(command, input=ask.encode(), capture_output=True, check=True).stdout
