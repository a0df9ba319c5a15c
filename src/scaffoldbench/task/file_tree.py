"""Lists, hashes and archives a folder's files, with the same result on every machine."""

import io
import os
import subprocess
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from scaffoldbench.errors import InputError
from scaffoldbench.files import content_hash

MAX_TREE_BYTES = 1 << 30
_IGNORED = {".git", "__pycache__", ".DS_Store", ".pytest_cache", ".mypy_cache", ".ruff_cache"}
_MODIFIED = 1_600_000_000  # in the past, so that an edit is always newer; after 1980, as zip files need


class TreeEntry(NamedTuple):
    """A file or symlink in a folder or an archive."""

    name: str
    content: bytes
    """For a link, its target."""
    executable: bool = False
    link: bool = False


def tree_hash(folder: Path) -> str:
    return content_hash([(e.name, content_hash(e.content), e.executable, e.link) for e in entries(folder)])


def entries(folder: Path) -> Iterator[TreeEntry]:
    """The folder's files and symlinks, without caches or, at a repository's root, what git ignores."""
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder. Check the path.")
    total = 0
    for name in sorted({name for name in _names(folder) if _IGNORED.isdisjoint(name.split("/"))}):
        path = folder / name
        try:
            if path.is_symlink():
                yield TreeEntry(name, bytes(path.readlink()), link=True)
            elif path.is_file():
                status = path.stat()
                if (total := total + status.st_size) > MAX_TREE_BYTES:
                    raise InputError(
                        f"{folder}: larger than the limit of {MAX_TREE_BYTES >> 30} GiB. Trim it."
                    )
                yield TreeEntry(name, path.read_bytes(), executable=bool(status.st_mode & 0o100))
        except OSError as error:
            raise InputError(f"{path}: cannot be read ({error.strerror}).") from error


def file_entry(path: Path, name: str) -> TreeEntry:
    try:
        if (status := path.stat()).st_size > MAX_TREE_BYTES or not path.is_file():
            raise InputError(
                f"{path}: not a regular file of at most {MAX_TREE_BYTES >> 30} GiB. Name another."
            )
        return TreeEntry(name, path.read_bytes(), executable=bool(status.st_mode & 0o100))
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from error


def pack_tree(folder: Path) -> bytes:
    """A tar archive that, unpacked, has the folder's hash."""
    return pack(entries(folder))


def pack(files: Iterable[TreeEntry]) -> bytes:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for entry in files:
            member = tarfile.TarInfo(entry.name)
            member.mtime, member.mode = _MODIFIED, 0o755 if entry.executable else 0o644
            if entry.link:
                member.type, member.linkname = tarfile.SYMTYPE, os.fsdecode(entry.content)
            else:
                member.size = len(entry.content)
            tar.addfile(member, io.BytesIO(entry.content))
    return archive.getvalue()


def write_tree(files: Iterable[TreeEntry], folder: Path) -> None:
    """Unpack files into a new folder, and never outside it."""
    folder.mkdir(parents=True, exist_ok=True)
    # Links come last, so that no file is written through one.
    for entry in sorted(files, key=lambda entry: entry.link):
        if not (path := folder / entry.name).parent.resolve().is_relative_to(folder.resolve()):
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        if not entry.link:
            path.write_bytes(entry.content)
            path.chmod(0o755 if entry.executable else 0o644)
        elif not os.path.lexists(path):
            path.symlink_to(os.fsdecode(entry.content))


def _names(folder: Path) -> Iterator[str]:
    if (folder / ".git").exists():
        command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        listing = subprocess.run(command, cwd=folder, capture_output=True, check=False)
        if listing.returncode == 0:
            yield from (os.fsdecode(name) for name in listing.stdout.split(b"\0") if name)
            return
    for parent, folders, files in os.walk(folder):
        folders[:] = set(folders) - _IGNORED
        yield from (str(Path(parent, name).relative_to(folder)) for name in [*folders, *files])
