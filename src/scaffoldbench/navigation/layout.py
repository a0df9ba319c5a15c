"""Fitting ranked files and their signatures into a budget."""

from collections.abc import Sequence
from typing import NamedTuple

from scaffoldbench.navigation.outline import Symbol
from scaffoldbench.record.tokens import CHARS_PER_TOKEN

_PATH_SHARE = 0.25


class Entry(NamedTuple):
    path: str
    symbols: Sequence[Symbol]
    scores: Sequence[float]
    """How much each symbol matters, compared with the others in its file."""


def lay_out(entries: Sequence[Entry], tokens: int) -> str:
    """Entries in the order given, each a line `path:` and then its best signatures, indented, in order."""
    room = budget = tokens * CHARS_PER_TOKEN
    named: list[Entry] = []
    for entry in entries:
        size = _size(f"{entry.path}:")
        if size > room or (named and budget - room + size > budget * _PATH_SHARE):
            break
        named.append(entry)
        room -= size

    shown: list[dict[int, str]] = [{} for _ in named]
    for file, wanted in _by_priority(named):
        lines = {i: line for i, line in _with_parents(named[file].symbols, wanted) if i not in shown[file]}
        if (size := sum(map(_size, lines.values()))) <= room:
            shown[file] |= lines
            room -= size
    return "".join(
        f"{line}\n"
        for entry, lines in zip(named, shown, strict=True)
        for line in (f"{entry.path}:", *(lines[i] for i in sorted(lines)))
    )


def _by_priority(entries: Sequence[Entry]) -> list[tuple[int, int]]:
    """Every file's best symbol comes first. After that, files nearer the top are served more often."""
    turns = []
    for file, entry in enumerate(entries):
        best_first = sorted(range(len(entry.symbols)), key=lambda i: -round(entry.scores[i], 9))
        turns += [(place * (file + 3) ** 0.75, file, symbol) for place, symbol in enumerate(best_first)]
    return [(file, symbol) for _, file, symbol in sorted(turns)]


def _with_parents(symbols: Sequence[Symbol], index: int) -> list[tuple[int, str]]:
    chain = [index]
    while (parent := symbols[chain[0]].parent) is not None:
        chain.insert(0, parent)
    return [(i, f" {symbols[i].line} {' ' * depth}{symbols[i].signature}") for depth, i in enumerate(chain)]


def _size(line: str) -> int:
    return len(line.encode()) + 1
