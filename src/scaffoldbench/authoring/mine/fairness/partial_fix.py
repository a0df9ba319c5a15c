"""Finds out whether the hidden tests pass with only a part of the fix, and so with an incomplete one."""

from collections.abc import Callable, Collection, Iterator
from itertools import pairwise
from typing import NamedTuple

from scaffoldbench.authoring.mine.candidate import Candidate
from scaffoldbench.authoring.source_code import read_source
from scaffoldbench.formatting import some
from scaffoldbench.task.patches import FileChange, added_lines, split_patch

MAX_RUNS = 16
_SHARE, _MIN_LINES = 1 / 3, 2
"""How much of the fix's new code must be untested for a flag. Less is often just tidying."""


class Hunk(NamedTuple):
    """One hunk of the fix."""

    path: str
    start: int
    stop: int
    """It is these lines of its file's part of the patch."""
    code_lines: int
    """How many lines of code it adds."""


def weak_test_flags(candidate: Candidate, passes: Callable[[bytes], bool]) -> list[str]:
    """Leaves out the fix's hunks, the largest first, for as long as `passes` accepts what remains."""
    changes = split_patch(candidate.change.fix)
    hunks = [hunk for change in candidate.source_changes for hunk in _hunks(change, candidate)]
    total = sum(hunk.code_lines for hunk in hunks)
    enough = max(_SHARE * total, _MIN_LINES)
    by_size = sorted((hunk for hunk in hunks if hunk.code_lines), key=lambda hunk: -hunk.code_lines)
    untested: list[Hunk] = []
    groups = _groups(by_size) if len(by_size) > 1 else []
    for number, group in enumerate(groups):
        if _lines(untested) + sum(map(_lines, groups[number:])) < enough:
            break
        if passes(b"".join(_without(change, untested + group) for change in changes)):
            untested += group
        if _lines(untested) >= enough:
            paths = some(sorted({hunk.path for hunk in untested}), 3)
            return [f"has weak tests: they pass without {_lines(untested)} of {total} new lines, in {paths}"]
    return []


def _hunks(change: FileChange, candidate: Candidate) -> Iterator[Hunk]:
    content = candidate.change.after.text(change.path)
    lines, source = content.split("\n"), read_source(change.path, content)
    code = {lines[name.line - 1] for name in source.names}
    starts = [number for number, line in enumerate(change.lines) if line.startswith(b"@@ ")]
    for start, stop in pairwise([*starts, len(change.lines)]):
        added = added_lines(b"".join(change.lines[start:stop]))
        yield Hunk(change.path, start, stop, sum(line in code for line in added))


def _groups(hunks: list[Hunk]) -> list[list[Hunk]]:
    """One for each test run: whole files, if there are too many hunks."""
    if len(hunks) <= MAX_RUNS:
        return [[hunk] for hunk in hunks]
    files = [[hunk for hunk in hunks if hunk.path == path] for path in dict.fromkeys(h.path for h in hunks)]
    return (files if len(files) > 1 else [[hunk] for hunk in hunks])[:MAX_RUNS]


def _lines(hunks: Collection[Hunk]) -> int:
    return sum(hunk.code_lines for hunk in hunks)


def _without(change: FileChange, hunks: Collection[Hunk]) -> bytes:
    dropped = {
        number for hunk in hunks if hunk.path == change.path for number in range(hunk.start, hunk.stop)
    }
    kept = [line for number, line in enumerate(change.lines) if number not in dropped]
    return b"".join(kept) if not dropped or any(line.startswith(b"@@ ") for line in kept) else b""
