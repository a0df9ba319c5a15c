"""Fits the repo map's ranked files and signatures into a token budget, and renders them as text."""

from collections.abc import Sequence
from typing import NamedTuple

from scaffoldbench.navigation.outline import Symbol
from scaffoldbench.record.tokens import CHARS_PER_TOKEN

_PATH_SHARE = 0.25


class MapEntry(NamedTuple):
    """One file in the repo map."""

    path: str
    symbols: Sequence[Symbol]
    wanted: list[int]
    """The indexes of the symbols to show, best first. What encloses them is shown too."""


def fit(entries: Sequence[MapEntry], tokens: int) -> list[MapEntry]:
    """Keep as many of the first entries, and of their best symbols, as `render` can show in `tokens`."""
    room = budget = tokens * CHARS_PER_TOKEN
    kept: list[MapEntry] = []
    for entry in entries:
        size = _size(f"{entry.path}:")
        if size > room or (kept and budget - room + size > budget * _PATH_SHARE):
            break
        kept.append(entry._replace(wanted=[]))
        room -= size

    # Every file's best symbol comes first. After that, higher-ranked files get more symbols.
    order = sorted(
        (place * (file + 3) ** 0.75, file, symbol)
        for file, entry in enumerate(entries[: len(kept)])
        for place, symbol in enumerate(entry.wanted)
    )
    shown: set[tuple[int, int]] = set()
    for _, file, symbol in order:
        lines = {(file, i): line for i, line in _lines(kept[file].symbols, symbol) if (file, i) not in shown}
        if (size := sum(map(_size, lines.values()))) <= room:
            kept[file].wanted.append(symbol)
            shown.update(lines)
            room -= size
    return kept


def render_map(entries: Sequence[MapEntry]) -> str:
    """The map as text: a line `path:` for each entry, then its signatures with their line numbers."""
    lines = []
    for path, symbols, wanted in entries:
        signatures = {line for symbol in wanted for line in _lines(symbols, symbol)}
        lines += [f"{path}:", *(text for _, text in sorted(signatures))]
    return "".join(f"{line}\n" for line in lines)


def _lines(symbols: Sequence[Symbol], index: int) -> list[tuple[int, str]]:
    chain = [index]
    while (parent := symbols[chain[0]].parent) is not None:
        chain.insert(0, parent)
    return [(i, f" {symbols[i].line} {'  ' * depth}{symbols[i].signature}") for depth, i in enumerate(chain)]


def _size(line: str) -> int:
    return len(line.encode()) + 1
