"""Which functions a patch changes, and whether a repo map names them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from scaffoldbench.navigation.languages import language_of
from scaffoldbench.navigation.outline import Symbol, outline, source_text
from scaffoldbench.navigation.sources import Sources
from scaffoldbench.task.patches import FileChange, split_patch


class Function(NamedTuple):
    path: str
    line: int
    name: str


def changed_functions(sources: Sources, patch: bytes) -> set[Function]:
    """The innermost function around each line that is removed or added. New functions are left out."""
    changes = {change.old_path: change for change in split_patch(patch) if change.old_path}
    files = sources.read(sources.listing(changes.__contains__))
    return {
        Function(path, symbol.line, symbol.name)
        for path, data in files.items()
        for symbol in _changed(source_text(data), changes[path], language_of(path) or "")
    }


def is_named(function: Function, repo_map: str) -> bool:
    """Whether its file's entry has a line with both the number of its definition's line and its name."""
    entry = rf"^{re.escape(function.path)}:\n(?: .*\n)*?"
    return bool(re.search(rf"{entry} {function.line} .*{re.escape(function.name)}", repo_map, re.MULTILINE))


def _changed(text: str, change: FileChange, language: str) -> Iterator[Symbol]:
    patched = _patched(text.split("\n"), change)
    old = [symbol for symbol in outline(text, language).symbols if symbol.is_function]
    new = outline("\n".join(line for _, line in patched), language).symbols
    kept = {number for number, _ in patched}
    for number, line in enumerate(text.split("\n"), 1):
        if number not in kept and line.strip():
            yield from _around(number, old)[-1:]

    # A patched function is the old one that has its name, and shares a line with it.
    for number, (old_number, line) in enumerate(patched, 1):
        if old_number is None and line.strip():
            yield from [
                before
                for after in _around(number, new)
                for before in old
                if before.qualified == after.qualified
                and any(_around(n or 0, [before]) for n, _ in patched[after.line - 1 : after.last_line])
            ][-1:]


def _around(line: int, symbols: list[Symbol]) -> list[Symbol]:
    """The symbols that hold a line, outermost first."""
    return [symbol for symbol in symbols if symbol.first_line <= line <= symbol.last_line]


def _patched(lines: list[str], change: FileChange) -> list[tuple[int | None, str]]:
    """The lines after the change, each with its old number, or `None` if it was added."""
    old: list[tuple[int | None, str]] = list(enumerate(lines, 1))
    patched, done = [], 0
    hunks = re.split(r"(?m)^@@ .*\n", source_text(bytes(change)))[1:]
    for (first, length), hunk in zip(change.hunks, hunks, strict=True):
        start = first - 1 if length else first
        patched += old[done:start]
        done = start
        for line in hunk.removesuffix("\n").split("\n"):
            if line.startswith("+"):
                patched.append((None, line[1:]))
            elif line[:1] in ("-", " ", "") and done < start + length:
                patched += [] if line.startswith("-") else old[done : done + 1]
                done += 1
    return patched + old[done:]
