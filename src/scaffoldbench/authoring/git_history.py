"""Reads commits and files from a git repository, without changing it or running any of its code."""

import codecs
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import cached_property
from pathlib import Path, PurePosixPath

from scaffoldbench.authoring.git import commit_id, git
from scaffoldbench.errors import InputError
from scaffoldbench.files import read_bytes
from scaffoldbench.task.folder import MAX_PATCH_BYTES

MAX_BRANCH_COMMITS = 20
_WORDS_IN_A_SEARCH = 500

_MERGES_LONG_LIVED_BRANCH = re.compile(
    r"""Merge\ (remote-tracking\ )?(branch|tag)\ '([^/']+/)?
        (main|master|trunk|stable|dev|develop|(release|maint)[^']*|v?\d+\.[\dx][^']*)'""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Commit:
    """A commit's id, parents, date and message."""

    id: str
    parents: tuple[str, ...]
    day: date
    message: str
    merged: tuple["Commit", ...] = ()
    """For a merge, the commits that it brings in, newest first."""
    author: str = ""

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]

    @property
    def is_batch(self) -> bool:
        """Whether this merges many separate changes, as from a maintenance branch, rather than one."""
        ids = {commit.id for commit in self.merged}
        # Count only merges of the branch's own commits, not merges that updated it from its target.
        has_branches = any(ids.intersection(commit.parents[1:]) for commit in self.merged)
        many = has_branches or len(ids) > MAX_BRANCH_COMMITS or len(self.parents) > 2
        return many or bool(ids and _MERGES_LONG_LIVED_BRANCH.match(self.message))


class Repository:
    """A local git repository, bare or not."""

    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise InputError(f"{path}: no such folder. Give the path of a clone on this machine.")
        is_bare = git(path, "rev-parse", "--is-bare-repository") == b"true\n"
        top = git(path, "rev-parse", "--absolute-git-dir" if is_bare else "--show-toplevel")
        self.path = Path(os.fsdecode(top.removesuffix(b"\n")))
        self.name = self.path.name.removesuffix(".git") or self.path.parent.name

    @property
    def is_shallow(self) -> bool:
        return git(self.path, "rev-parse", "--is-shallow-repository") == b"true\n"

    def history(self, revision: str, since: date | None) -> Iterator[Commit]:
        """Yield each change once, newest first.

        A merged branch is one change: its merge commit. A batch merge is followed by the changes in it.
        """
        limits = [f"--since={since}T00:00:00Z"] if since else []
        return self._walk(commit_id(self.path, revision), limits)

    def patch(self, commit: Commit) -> bytes:
        return git(self.path, "diff-tree", "--patch", "--binary", "-M", commit.parents[0], commit.id)

    def last_tag(self, commit: str) -> str:
        return git(self.path, "describe", "--tags", "--abbrev=0", "--always", commit).decode(errors="replace")

    def _walk(self, tip: str, limits: list[str]) -> Iterator[Commit]:
        for commit in self._commits("--first-parent", tip, *limits):
            if len(commit.parents) > 1:
                brought_in = self._commits(*commit.parents[1:], f"^{commit.parents[0]}")
                commit = replace(commit, merged=tuple(brought_in))
            yield commit
            if commit.is_batch:
                for number, branch in enumerate(commit.parents[1:], 1):
                    yield from self._walk(branch, [*limits, *(f"^{p}" for p in commit.parents[:number])])

    def _commits(self, *selection: str) -> Iterator[Commit]:
        form = "--format=%x00%ct %H %P%n%an%x00%B%x00"
        listing = git(self.path, "rev-list", "--encoding=UTF-8", form, *selection, "--")
        fields = listing.decode(errors="replace").split("\0")
        for heading, message in zip(fields[1::3], fields[2::3], strict=True):
            numbers, _, author = heading.partition("\n")
            seconds, name, *parents = numbers.split()
            day = datetime.fromtimestamp(int(seconds), UTC).date()
            yield Commit(name, tuple(parents), day, message.replace("\r\n", "\n").strip(), author=author)


@dataclass(frozen=True)
class Tree:
    """A repository's files at one commit."""

    repository: Repository
    commit: str

    @cached_property
    def paths(self) -> frozenset[str]:
        listing = git(self.repository.path, "ls-tree", "-r", "-z", self.commit)
        entries = (entry.partition("\t") for entry in listing.decode(errors="replace").split("\0")[:-1])
        return frozenset(path for kind, _, path in entries if " blob " in kind)

    def read(self, path: str) -> bytes:
        """A file's content, which is empty if there is no such file."""
        return self._content(path) if path in self.paths else b""

    def text(self, path: str) -> str:
        content = self.read(path)
        is_utf16 = content.startswith(
            (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        )  # from `pip freeze` in PowerShell
        return content.decode("utf-16" if is_utf16 else "utf-8-sig", "replace").replace("\r\n", "\n")

    def named(self, *names: str) -> list[str]:
        """The files with one of these names, in any folder."""
        return sorted(path for path in self.paths if posixpath.basename(path) in names)

    def folder_with(self, name: str, path: str) -> str | None:
        """The nearest folder above `path` that holds a file of this name. The root is `.`."""
        folders = PurePosixPath(path).parents
        return next((str(folder) for folder in folders if str(folder / name) in self.paths), None)

    def mentions(self, word: str) -> bool:
        """Whether any file contains this whole word."""
        return bool(self._search("--word-regexp", "--fixed-strings", "-e", word))

    def files_matching(self, pattern: str) -> list[str]:
        """The files with a line that matches this POSIX extended regular expression."""
        return self._search("--extended-regexp", "-e", pattern)

    def files_with(self, words: Iterable[str], *pathspecs: str) -> dict[str, set[str]]:
        """For each word, the text files that contain it whole. It is one search for all of them."""
        found: dict[str, set[str]] = {word: set() for word in words}
        patterns = [f"-e{word}" for word in found]
        options = ("-ozIwF", "--no-line-number", "--no-column")
        for start in range(0, len(patterns), _WORDS_IN_A_SEARCH):
            listing = self._grep([*options, *patterns[start : start + _WORDS_IN_A_SEARCH]], pathspecs)
            for name, word in re.findall(r"([^\0]*)\0(.*)\n", listing):
                found.get(word, set()).add(name.removeprefix(f"{self.commit}:"))
        return found

    def _search(self, *arguments: str) -> list[str]:
        names = self._grep(["-lz", *arguments]).split("\0")[:-1]
        return [name.removeprefix(f"{self.commit}:") for name in names]

    def _grep(self, arguments: list[str], pathspecs: Iterable[str] = ()) -> str:
        where = [*arguments, self.commit] if self.commit else ["--untracked", *arguments]
        try:
            found = git(self.repository.path, "grep", "--no-color", "--no-textconv", *where, "--", *pathspecs)
        except InputError:
            return ""
        return found.decode(errors="replace")

    def _content(self, path: str) -> bytes:
        return git(self.repository.path, "cat-file", "blob", f"{self.commit}:{path}")


@dataclass(frozen=True)
class WorkingTree(Tree):
    """A repository's files as they are on the disk, without those that git ignores."""

    commit: str = ""

    @cached_property
    def paths(self) -> frozenset[str]:
        top = self.repository.path
        listing = git(top, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        return frozenset(name for name in os.fsdecode(listing).split("\0") if (top / name).is_file())

    def _content(self, path: str) -> bytes:
        return read_bytes(self.repository.path / path, limit=MAX_PATCH_BYTES)
