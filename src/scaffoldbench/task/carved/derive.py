"""Deriving a carved task's two patches from its source: one removes the bodies, and one restores them."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby

from scaffoldbench.config import suggest
from scaffoldbench.errors import InputError
from scaffoldbench.task.carved.functions import functions_in, with_stubs
from scaffoldbench.task.fetch_source import source_files
from scaffoldbench.task.patches import split_lines
from scaffoldbench.task.recipe import Source
from scaffoldbench.task.task import Task


def with_patches(task: Task, files: Mapping[str, bytes] | None = None) -> Task:
    """A carved task with its patches, unless they are stored. Its source is fetched, if not given."""
    if not _lacks_patches(task):
        return task
    assert task.carving
    assert task.recipe.source
    files = files or _files(task.recipe.source)
    where, seed, gold = f"{task.folder}/task.toml: `carve.functions`", b"", b""
    for path, names in sorted(task.carving.functions.items()):
        if path not in files:
            raise InputError(f"{where} names `{path}`, which the source lacks. {suggest(path, files)}")
        known = {function.name: function for function in functions_in(path, files[path])}
        for name in names:
            if name not in known:
                raise InputError(
                    f"{where} names `{name}`, but {path} has no such function with a body on lines of its "
                    f"own. {suggest(name, known)}"
                )
        carved = with_stubs(path, files[path], {known[name] for name in names})
        seed += b"".join(_diff(path, files[path], carved))
        gold += b"".join(_diff(path, carved, files[path]))
    recipe = task.recipe.model_copy(update={"seed_patch": seed})
    return replace(task, recipe=recipe, gold_patch=gold)


def all_with_patches(tasks: Iterable[Task]) -> Iterator[Task]:
    """Neighbours that are carved from one source share the work of unpacking it."""
    for source, group in groupby(tasks, lambda task: task.recipe.source if _lacks_patches(task) else None):
        files = _files(source) if source else None
        yield from (with_patches(task, files) for task in group)


def _lacks_patches(task: Task) -> bool:
    return bool(task.carving and not task.gold_patch)


def _files(source: Source) -> dict[str, bytes]:
    return {entry.name: entry.content for entry in source_files(source)}


def _diff(path: str, old: bytes, new: bytes) -> Iterator[bytes]:
    """Not by `git diff`, whose output varies with its version: the patches are in the task's hash."""
    a, b, end = f"a/{path}".encode(), f"b/{path}".encode(), b"\t" * (" " in path)
    lines = list(
        difflib.diff_bytes(difflib.unified_diff, split_lines(old), split_lines(new), a + end, b + end)
    )
    if lines:
        yield b"diff --git %s %s\n" % (a, b)
    for line in lines:
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
