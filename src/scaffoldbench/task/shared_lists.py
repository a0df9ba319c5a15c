"""A list of tests that tasks share, and the short form of `fail_to_pass` that it allows."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from scaffoldbench.errors import InputError
from scaffoldbench.files import parse_json, read_text

_MAX_BYTES = 64 << 20
_GROUP_END = re.compile(r"::|[\[/]")


def read_all_tests(path: Path) -> list[str]:
    tests = parse_json(read_text(path, limit=_MAX_BYTES), path)
    if not (isinstance(tests, list) and tests and all(isinstance(test, str) for test in tests)):
        raise InputError(f'{path}: not a list of tests. Write it as JSON: ["tests.test_a::test_b", ...].')
    return tests


def expanded(entries: Sequence[str], tests: Sequence[str], where: str) -> tuple[str, ...]:
    """The tests that these entries name. One that ends in `*` names all that begin with the rest of it."""
    known = set(tests)
    named = {entry for entry in entries if entry in known or not entry.endswith("*")}
    for entry in set(entries) - named:
        if not (group := [test for test in tests if test.startswith(entry[:-1])]):
            raise InputError(f"{where}: no test of `tests.all` matches `{entry}`. Correct or remove it.")
        named.update(group)
    return tuple(sorted(named))


def abbreviated(chosen: Collection[str], tests: Sequence[str]) -> tuple[str, ...]:
    """Entries that expand to the chosen tests, with `*` for each whole file, class or set of parameters."""
    groups = defaultdict(list)
    for test in tests:
        for prefix in _prefixes(test):
            groups[prefix].append(test)
    chosen, known = set(chosen), set(tests)
    whole = {p for p, group in groups.items() if len(group) > 1 and chosen.issuperset(group)}
    short = {
        t: next((f"{p}*" for p in _prefixes(t) if p in whole and f"{p}*" not in known), t) for t in chosen
    }
    return tuple(sorted(set(short.values())))


def _prefixes(test: str) -> list[str]:
    return [test[: found.end()] for found in _GROUP_END.finditer(test)]
