"""Lists and reads a repository's source files, in a local folder or in a sandbox."""

import hashlib
import os
import shlex
import stat
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from scaffoldbench.errors import InfraError
from scaffoldbench.navigation.languages import LANGUAGES, language_of
from scaffoldbench.sandbox.protocol import Sandbox

MAX_SOURCE_BYTES = 1 << 20

_LIST = ("git", "-c", "core.fsmonitor=false", "ls-files", "-z", "-co", "--exclude-standard")
_INSTALLED = {"node_modules", "site-packages", "__pycache__"}
_TIMEOUT = 300
_MAX_TRANSFER = 64 << 20

_LIST_IN_SANDBOX = f"""
export LC_ALL=C; shopt -s globstar nullglob; exec 2>/dev/null
{{ {shlex.join(_LIST)} || printf '%s\\0' **; }} > "$list"
paths=()
while IFS= read -r -d '' path; do
  case $path in
    *[$'\\n\\r']*) ;;
    {"|".join(f"*.{suffix}" for suffix in LANGUAGES)})
      [[ -f $path && -r $path && ! -L $path ]] && paths+=("./$path") ;;
  esac
done < "$list"
printf '%s\\n' "${{paths[@]}}" > "$list"
printf '%s\\n' "${{paths[@]}}"; printf '\\0'
git hash-object --no-filters --stdin-paths < "$list"
: > "$list"
"""

# The builtin `read` avoids a process per file. It stops at a NUL, which the hash check then detects.
_READ_IN_SANDBOX = f"""
export LC_ALL=C; exec 2>/dev/null
for path in "${{paths[@]}}"; do
  text=; IFS= read -r -d '' -n {MAX_SOURCE_BYTES} text < "./$path"
  printf '%s\\0' "$text"
done
"""


class Sources(Protocol):
    """A repository's source files."""

    def listing(self, keep: Callable[[str], bool] = bool) -> dict[str, str]:
        """Each source file that `keep` accepts, with its `blob_id`, or `""` if that is unknown."""

    def read(self, blobs: dict[str, str]) -> dict[str, bytes]:
        """The content of some files of the listing, except those that are gone or too large."""


def blob_id(data: bytes) -> str:
    """Git's hash of this content, which a sandbox can compute without sending the content."""
    return hashlib.sha1(b"blob %d\0" % len(data) + data, usedforsecurity=False).hexdigest()


def is_source(path: str) -> bool:
    return language_of(path) is not None and path.isprintable() and _INSTALLED.isdisjoint(path.split("/"))


@dataclass(frozen=True)
class FolderSources:
    """The source files in a folder on this machine."""

    root: Path

    def listing(self, keep: Callable[[str], bool] = bool) -> dict[str, str]:
        paths = filter(keep, filter(is_source, self._known_to_git() or self._walk()))
        return {path: blob_id(data) for path in paths if (data := self._read(path)) is not None}

    def read(self, blobs: dict[str, str]) -> dict[str, bytes]:
        return {path: data for path in blobs if (data := self._read(path)) is not None}

    def _read(self, path: str) -> bytes | None:
        file = self.root / path
        with suppress(OSError):
            if stat.S_ISREG((status := file.lstat()).st_mode) and status.st_size <= MAX_SOURCE_BYTES:
                return file.read_bytes()
        return None

    def _known_to_git(self) -> Sequence[str]:
        try:
            listed = subprocess.run(_LIST, cwd=self.root, capture_output=True, check=True).stdout
        except (OSError, subprocess.CalledProcessError):
            return []
        return os.fsdecode(listed).split("\0")[:-1]

    def _walk(self) -> Sequence[str]:
        paths = []
        for folder, folders, files in os.walk(self.root):
            folders[:] = [name for name in folders if not name.startswith(".") and name not in _INSTALLED]
            inside = Path(folder).relative_to(self.root)
            paths += [(inside / name).as_posix() for name in files if not name.startswith(".")]
        return paths


@dataclass(frozen=True)
class SandboxSources:
    """The source files in a sandbox's working tree. One command lists them, and one reads any number."""

    sandbox: Sandbox

    def listing(self, keep: Callable[[str], bool] = bool) -> dict[str, str]:
        scratch = shlex.quote(f"{self.sandbox.tmpdir}/.sources")
        names, _, hashes = self._run(f"list={scratch}{_LIST_IN_SANDBOX}").partition(b"\0")
        paths = [name[2:] for name in names.decode(errors="surrogateescape").split("\n")[:-1]]
        ids = hashes.decode(errors="replace").split()
        if len(ids) != len(paths):  # no git here
            ids = [""] * len(paths)
        return {path: blob for path, blob in zip(paths, ids, strict=True) if is_source(path) and keep(path)}

    def read(self, blobs: dict[str, str]) -> dict[str, bytes]:
        texts = self._run(f"paths=({shlex.join(blobs)}){_READ_IN_SANDBOX}").split(b"\0")
        intact = {blob_id(text): text for text in texts}
        found = {}
        for path, blob in blobs.items():
            with suppress(OSError):
                found[path] = intact.get(blob) or self.sandbox.read(path, limit=MAX_SOURCE_BYTES)
        return found

    def _run(self, script: str) -> bytes:
        done = self.sandbox.run(script, timeout=_TIMEOUT, max_output=_MAX_TRANSFER)
        if done.timed_out:  # otherwise the scaffold would be scored without its map
            raise InfraError(f"Reading the repository took over {_TIMEOUT} s. Try fewer workers.")
        return done.output
