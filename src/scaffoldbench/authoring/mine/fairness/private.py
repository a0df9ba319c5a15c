"""Finds where hidden tests read a project's private code, which another right fix need not have."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from scaffoldbench.authoring.definitions import Definition, is_underscored
from scaffoldbench.authoring.ecosystems.base import Change, Ecosystem
from scaffoldbench.authoring.mine.fairness.changed_code import ChangedFile, like
from scaffoldbench.authoring.source_code import COMPILED, Source, read_source

_MIN_OTHER_FILES = 3
"""A private name that so many visible test files use is part of how the project is tested."""
_MAX_NEIGHBOURS = 100


class PrivateUse(NamedTuple):
    """A private name on a line that the hidden tests add."""

    name: str
    file: ChangedFile
    line: int
    stops_file: bool
    """Whether no test of the file can run without the fix's own version of the name."""


def private_uses(
    tests: Sequence[ChangedFile], fix: Sequence[ChangedFile], change: Change, ecosystem: Ecosystem
) -> list[PrivateUse]:
    """The uses of private names, but for those that the visible tests already depend on."""
    own = {each.name for file in tests if file.path not in change.inline for each in file.new.definitions}
    old = {(each.name, each.signature) for file in fix for each in file.old.definitions}
    renewed = {each.name for f in fix for each in f.new.definitions if (each.name, each.signature) not in old}
    suspects = [
        (name, file, line)
        for file in tests
        for name, line in (
            _by_visibility(file, fix, change, ecosystem)
            if file.new.language in COMPILED
            else _by_convention(file, change)
        )
        if name not in own
    ]
    holders = change.before.files_with({name for name, _, _ in suspects}, *like([*tests, *fix]))
    in_fix = {name.text for file in fix for name in file.added_names}
    uses = []
    for name, file, line in suspects:
        visible = {path for path in holders[name] if ecosystem.is_test(path)}
        in_source = bool(holders[name] - visible)
        is_compiled = file.new.language in COMPILED
        is_new = name in renewed if is_compiled else name in in_fix and not in_source
        is_usual = name in _tested_before(file, change) or len(visible) >= _MIN_OTHER_FILES
        if is_new or (in_source and not is_usual):
            is_outside = not any(line in each.lines for each in file.new.definitions if each.kind != "value")
            uses.append(PrivateUse(name, file, line, is_new and (is_compiled or is_outside)))
    return uses


def _tested_before(file: ChangedFile, change: Change) -> set[str]:
    if file.path not in change.inline:
        return file.old_names
    modules = [each.lines for each in file.old.definitions if re.search(r"\bmod ", each.signature)]
    return {name.text for name in file.old.names if any(name.line in lines for lines in modules)}


def _by_convention(file: ChangedFile, change: Change) -> Iterator[tuple[str, int]]:
    """Names with a leading underscore, and those that only a module with such a name offers."""
    imports = file.new.imports
    inner = {
        name
        for name in imports.keys() & {name.text for name in file.added_names}
        if any(map(is_underscored, imports[name].split(".")[1:])) and not _is_exported(name, change)
    }
    for name in file.added_names:
        is_foreign = name.role == "member" or name.text in imports
        if (is_foreign and is_underscored(name.text)) or (name.text in inner and name.role != "member"):
            yield name.text, name.line
    for text in file.added_texts:  # the target of a mock
        if re.fullmatch(r"[\w.]+", text.value) and is_underscored(last := text.value.rpartition(".")[2]):
            yield last, text.lines.start


def _is_exported(name: str, change: Change) -> bool:
    holders = change.after.files_with([name], "*__init__.py")[name]
    return any(not any(map(is_underscored, path.split("/")[1:-1])) for path in holders)


def _by_visibility(
    file: ChangedFile, fix: Sequence[ChangedFile], change: Change, ecosystem: Ecosystem
) -> Iterator[tuple[str, int]]:
    """Names whose every definition within the tests' reach is private."""
    is_inline = file.path in change.inline
    if file.new.language == "rust" and not is_inline and "src/" not in file.path:
        return  # an integration test is another crate
    known: dict[str, list[Definition]] = {}
    for source in _within_reach(file, fix, change, ecosystem):
        for each in source.definitions:
            if not (source.path == file.path and _is_test_code(each, file)):
                known.setdefault(each.name, []).append(each)
    variables = {
        name.text for name in (file.added_names if is_inline else file.new.names) if name.role == "declared"
    }
    for name in file.added_names:
        fitting = [
            each
            for each in known.get(name.text, ())
            if (each.kind != "value" or name.arguments is None)
            and (each.kind != "value" or not each.owner or name.role != "plain" or name.text[0].isupper())
            and not re.search(r"\b(private|impl)\b", each.signature.partition("(")[0])
        ]
        if fitting and name.text not in variables and all(each.is_private for each in fitting):
            yield name.text, name.line


def _is_test_code(definition: Definition, file: ChangedFile) -> bool:
    """In a Rust file with tests inside it: whether this is in the module that the test patch changes."""
    while definition.owner:
        definition = definition.owner
    return not file.added.isdisjoint(definition.lines)


def _within_reach(
    file: ChangedFile, fix: Sequence[ChangedFile], change: Change, ecosystem: Ecosystem
) -> list[Source]:
    """The fix's files and those of the tests' own package. Go and Java let a test see only the latter."""
    package = posixpath.dirname(file.path).replace("src/test/", "src/main/")
    suffix = posixpath.splitext(file.path)[1]
    beside = sorted(
        path
        for path in change.after.paths
        if posixpath.dirname(path) == package and path.endswith(suffix) and not ecosystem.is_test(path)
    )
    changed = {each.path: each.new for each in (*fix, *([file] if file.path in change.inline else ()))}
    if file.new.language not in ("go", "java"):
        return [source for source in changed.values() if not source.path.endswith((".h", ".hpp"))]
    beside.sort(key=lambda path: path not in changed)
    return [changed.get(p) or read_source(p, change.after.text(p)) for p in beside[:_MAX_NEIGHBOURS]]
