"""Fetches a task's source code from a folder, a git commit or an sdist, without running any of it."""

import io
import os
import stat
import subprocess
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

from scaffoldbench.errors import InfraError, InputError
from scaffoldbench.files import cache_dir, write_atomically
from scaffoldbench.sandbox.locks import locked
from scaffoldbench.task.file_tree import MAX_TREE_BYTES, TreeEntry, entries
from scaffoldbench.task.pypi import PackageIndex, without_passwords
from scaffoldbench.task.recipe import FolderSource, GitSource, SdistSource, Source

GIT_SECONDS = 1800


def is_at_hand(source: Source) -> bool:
    """Whether reading it downloads nothing."""
    return isinstance(source, FolderSource) or (cache_dir("sources") / source.identity).exists()


def source_files(
    source: Source, index: Callable[[], PackageIndex] = PackageIndex.configured
) -> Iterator[TreeEntry]:
    if isinstance(source, FolderSource):
        yield from entries(source.path)
        return
    cached = cache_dir("sources") / source.identity
    with locked(source.identity):
        if not cached.exists():
            if isinstance(source, GitSource):
                write_atomically(cached, _git_archive(source))
            else:
                write_atomically(cached, index().download(source.sdist, source.sha256))
    name = source.sdist if isinstance(source, SdistSource) else without_passwords(source.git)
    total = 0
    try:
        for entry in unpack(cached.read_bytes()):
            # Both kinds of archive keep everything in one folder.
            parts = PurePosixPath(entry.name).parts[1:]
            if ".." in parts:
                raise InputError(f"{name}: `{entry.name}` lies outside the archive. Use another source.")
            if (total := total + len(entry.content)) > MAX_TREE_BYTES:
                raise InputError(f"{name}: larger than the limit of {MAX_TREE_BYTES >> 30} GiB.")
            if parts and ".git" not in parts:
                yield entry._replace(name="/".join(parts))
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, KeyError) as error:
        raise InputError(f"{name}: not a tar or zip archive. Check it, and remove {cached}.") from error


def unpack(archive: bytes) -> Iterator[TreeEntry]:
    """The files of a zip or tar archive."""
    if archive.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(archive)) as packed:
            for item in packed.infolist():
                mode = item.external_attr >> 16
                if not item.is_dir():
                    yield TreeEntry(item.filename, packed.read(item), bool(mode & 0o100), stat.S_ISLNK(mode))
        return
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        for member in tar:
            if member.issym():
                yield TreeEntry(member.name, os.fsencode(member.linkname), link=True)
            elif file := tar.extractfile(member):
                yield TreeEntry(member.name, file.read(), executable=bool(member.mode & 0o100))


def git_environment() -> dict[str, str]:
    """Under which git asks no questions, and ignores a repository that a hook or a test has pointed it at."""
    env = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")}
    return env | {"GIT_TERMINAL_PROMPT": "0"}


def _git_archive(source: GitSource) -> bytes:
    is_local = Path(source.git).exists()
    url = str(Path(source.git).resolve()) if is_local else source.git
    with tempfile.TemporaryDirectory() as folder:

        def git(*arguments: str) -> bytes:
            command = ["git", "-C", folder, *arguments]
            return subprocess.run(
                command, capture_output=True, env=git_environment(), timeout=GIT_SECONDS, check=True
            ).stdout

        try:
            git("init", "--bare", "--quiet")
            # Every file, byte for byte, whatever the repository's attributes ask of an archive.
            attributes = b"* -export-ignore -export-subst -text -ident -filter -working-tree-encoding\n"
            write_atomically(Path(folder, "info", "attributes"), attributes)
            try:
                git("fetch", "--quiet", "--depth=1", "--", url, source.commit)
            except subprocess.CalledProcessError:  # some servers cannot fetch a commit by its id
                git("fetch", "--quiet", "--", url, "+refs/*:refs/fetched/*")
            return git("archive", "--format=tar.gz", "-1", "--prefix=source/", source.commit)
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
            reason = (error.stderr or b"timed out").decode(errors="replace").strip()
            message = without_passwords(
                f"Commit {source.commit} cannot be fetched from {source.git}: {reason}"
            )
            raise (InputError if is_local else InfraError)(message) from error
