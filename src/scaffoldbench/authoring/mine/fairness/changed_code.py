"""The files that a change edits, each read before and after it."""

import posixpath
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from scaffoldbench.authoring.git_history import Tree
from scaffoldbench.authoring.source_code import Name, Source, Text, read_source
from scaffoldbench.grading.rust_tests import with_tests_of
from scaffoldbench.task.patches import FileChange, NewLine


@dataclass(frozen=True, eq=False)
class ChangedFile:
    """One file of the fix or of the hidden tests."""

    old: Source
    new: Source
    added: frozenset[int]
    """The numbers of the lines that the change adds."""
    is_new: bool
    """Whether no file had its path before."""

    @property
    def path(self) -> str:
        return self.new.path

    @cached_property
    def added_names(self) -> list[Name]:
        return [name for name in self.new.names if name.line in self.added]

    @cached_property
    def added_texts(self) -> list[Text]:
        return [text for text in self.new.texts if not self.added.isdisjoint(text.lines)]

    @cached_property
    def declared(self) -> set[str]:
        """The names that it gives a meaning of its own, in any scope."""
        variables = {name.text for name in self.new.names if name.role == "declared"}
        return (variables | {each.name for each in self.new.definitions}) - self.new.imports.keys()

    @cached_property
    def old_names(self) -> set[str]:
        return {name.text for name in self.old.names}


def like(files: Iterable[ChangedFile]) -> list[str]:
    """Git's patterns for all files of the same kinds as these."""
    return sorted({f"*{posixpath.splitext(file.path)[1]}" for file in files})


def read_changes(
    changes: Iterable[FileChange], before: Tree, after: Tree, *, with_tests: bool = True
) -> list[ChangedFile]:
    """The files that these changes leave, read from the two trees. A Rust file holds code and tests."""
    files = []
    for change in changes:
        if change.path in after.paths:
            texts = [before.text(change.old_path or ""), after.text(change.path)]
            if change.path.endswith(".rs") and not with_tests:
                texts = [with_tests_of(text.encode(), b"").decode() for text in texts]
            old, new = (read_source(change.path, text) for text in texts)
            files.append(
                ChangedFile(old, new, _added(change, texts[1].split("\n")), change.path not in before.paths)
            )
    return files


def _added(change: FileChange, lines: list[str]) -> frozenset[int]:
    """Where the added lines are. A Rust file may have a second patch, which moves those of this one."""
    added: set[int] = set()
    for hunk in _runs(change.new_lines()):
        shift = _shift(hunk, lines)
        for run in _runs([line for line in hunk if line.added]):
            moved = _shift(run, lines) if shift is None else shift  # the other patch changes its context
            added.update(line.number + (moved or 0) for line in run)
    return frozenset(added)


def _runs(lines: list[NewLine]) -> list[list[NewLine]]:
    groups = groupby(enumerate(lines), key=lambda pair: pair[1].number - pair[0])
    return [[line for _, line in group] for _, group in groups]


def _shift(run: list[NewLine], lines: list[str]) -> int | None:
    """How far these consecutive lines are from where their patch has them."""
    texts = [line.text for line in run]
    starts = (n for n, line in enumerate(lines) if line == texts[0] and lines[n : n + len(texts)] == texts)
    return min((start + 1 - run[0].number for start in starts), key=abs, default=None)
