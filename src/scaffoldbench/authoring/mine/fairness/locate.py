"""Finds the code of a test from its id, in any test runner's form."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from scaffoldbench.authoring.definitions import Definition
from scaffoldbench.authoring.mine.fairness.changed_code import ChangedFile

Lines = dict[ChangedFile, set[int]]

_PARAMETER = re.compile(r"%\w|\$\{.*?\}|\$[\w.]+")


class TestFinder:
    """Says which of the lines that the hidden tests add are run by each test."""

    def __init__(self, files: Sequence[ChangedFile]) -> None:
        self._files = files
        self._named: dict[str, list[tuple[ChangedFile, Definition]]] = {}
        self._titled: list[tuple[str, ChangedFile, Definition]] = []
        for file in files:
            for each in file.new.definitions:
                if each.kind == "block":
                    self._titled.append((max(_fixed_parts(each), key=len), file, each))
                else:
                    self._named.setdefault(_parts(each)[-1], []).append((file, each))
        self._reached: dict[Definition, Lines] = {}

    def added_lines(self, test: str) -> Lines | None:
        """Those in the test and in the helpers and tables that it names. `None` if it is not found."""
        words = set(re.findall(r"\w+", test.partition("[")[0]))
        possible = [pair for word in words for pair in self._named.get(word, ())]
        possible += [(file, each) for title, file, each in self._titled if title and title in test]
        scores = {(file, each): _score(each, file, test, words) for file, each in possible}
        best = max(scores.values(), default=())
        if not best:  # CTest names whole programs
            return {f: set(f.added) for f in self._files if PurePosixPath(f.path).stem in words} or None
        found: Lines = {}
        for file, each in (pair for pair, score in scores.items() if score == best):
            if each not in self._reached:
                self._reached[each] = self._reach(file, each)
            for other, lines in self._reached[each].items():
                found.setdefault(other, set()).update(lines)
        return found

    def _reach(self, file: ChangedFile, test: Definition) -> Lines:
        found: Lines = {}
        seen, pending = {test}, [(file, test)]
        while pending:
            file, current = pending.pop()
            if added := file.added.intersection(current.lines):
                found.setdefault(file, set()).update(added)
            named = {name.text for name in file.new.names if name.line in current.lines}
            for other, each in (pair for name in named for pair in self._named.get(name, ())):
                is_near = other is file and each.owner in (None, *_owners(current))
                is_shared = other is not file and not each.owner and each.name not in file.declared
                if (is_near or is_shared) and each not in seen:
                    seen.add(each)
                    pending.append((other, each))
        return found


def _owners(definition: Definition) -> list[Definition]:
    return [definition.owner, *_owners(definition.owner)] if definition.owner else []


def _score(definition: Definition, file: ChangedFile, test: str, words: set[str]) -> tuple[int, ...]:
    """Empty if the id cannot mean this definition, and otherwise higher for a closer fit."""
    in_file = PurePosixPath(file.path).name.partition(".")[0] in words
    if definition.kind == "block":
        fixed = _fixed_parts(definition)
        if not all(part in test for part in fixed):
            return ()
        titles = sum(len(each.name) for each in _owners(definition) if each.name in test)
        return (2, in_file, test.endswith(fixed[-1]), titles + sum(map(len, fixed)))
    if definition.kind != "function":
        return ()
    parts = _parts(definition)
    return (1, sum(part in words for part in parts) + in_file, len(parts[-1]))


def _fixed_parts(block: Definition) -> list[str]:
    """The parts of a title that are the same for every row of a table."""
    return [part.strip() for part in _PARAMETER.split(block.name)]


def _parts(definition: Definition) -> tuple[str, ...]:
    """GoogleTest's `TEST(Suite, name)` is parsed as a function with these parameters."""
    is_macro = definition.name.isupper() and bool(definition.parameters)
    return definition.parameters if is_macro else definition.qualified
