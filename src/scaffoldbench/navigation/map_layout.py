"""Chooses the repo map's lines, by probability per byte, and renders them as text."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from scaffoldbench.navigation.index import Index
from scaffoldbench.navigation.outline import Symbol
from scaffoldbench.navigation.signature import shortened

# What naming a file is worth, and what a symbol's parameters are, if naming the symbol is worth 1.
_FILE_VALUE = 2.0
_PARAMETERS_VALUE = 0.5
_LINE_OVERHEAD = 6


class Candidate(NamedTuple):
    """A file that the map may show, with the probabilities that it and its symbols are the ones to change."""

    path: str
    probability: float
    symbols: Sequence[Symbol]
    probabilities: Mapping[int, float]
    """By index in `symbols`. A symbol that has none is shown only if it encloses one that is shown."""


class MapEntry(NamedTuple):
    """One file in the repo map."""

    file: Candidate
    lines: dict[int, str]
    """The line of each symbol shown, by its index."""


class _Choice(NamedTuple):
    """Something to add to the map: a symbol with those around it, or a file that defines nothing."""

    value: float
    file: int
    symbol: int | None
    in_full: bool = False


def fit(files: Sequence[Candidate], size: int, least_value: float = 0) -> list[MapEntry]:
    """The most valuable lines that fit in `size` bytes, except those worth under `least_value` a byte."""
    choices = [choice for place, file in enumerate(files) for choice in _choices(place, file)]
    choices = [choice for choice in choices if choice.value > least_value * _LINE_OVERHEAD]
    shown: dict[int, dict[int, str]] = {}

    # A choice's cost depends on what is shown already, so it is queued again if its place was too early.
    queue = [(-choice.value, number) for number, choice in enumerate(choices)]
    heapq.heapify(queue)
    while queue and size > _LINE_OVERHEAD:
        queued_at, number = heapq.heappop(queue)
        choice = choices[number]
        lines, cost = _addition(files[choice.file], shown.get(choice.file), choice)
        value_per_byte = choice.value / max(cost, 1)
        if value_per_byte < -queued_at:
            heapq.heappush(queue, (-value_per_byte, number))
        elif cost <= size and value_per_byte >= least_value:
            shown.setdefault(choice.file, {}).update(lines)
            size -= cost
    return [MapEntry(files[place], lines) for place, lines in sorted(shown.items())]


def render_map(entries: Sequence[MapEntry]) -> str:
    """The map as text: a line `path:` for each entry, then its signatures with their line numbers."""
    lines = []
    for file, shown in entries:
        lines += [f"{file.path}:", *(line for _, line in sorted(shown.items()))]
    return "".join(f"{line}\n" for line in lines)


def full_size(index: Index) -> int:
    """About how many bytes a map of every signature would take."""
    return sum(len(symbol.signature) + _LINE_OVERHEAD for file in index.values() for symbol in file.symbols)


def _choices(place: int, file: Candidate) -> Iterator[_Choice]:
    best = max(file.probabilities, key=file.probabilities.__getitem__, default=None)
    outermost = None if best is None else _enclosing(file.symbols, best)[0]
    yield _Choice(_FILE_VALUE * file.probability, place, outermost)
    for symbol, probability in file.probabilities.items():
        yield _Choice(probability, place, symbol)
        yield _Choice(_PARAMETERS_VALUE * probability, place, symbol, in_full=True)


def _addition(file: Candidate, shown: dict[int, str] | None, choice: _Choice) -> tuple[dict[int, str], int]:
    """The lines that a choice adds to a file's entry or replaces in it, and by how many bytes it grows."""
    cost = _size(f"{file.path}:") if shown is None else 0
    shown, lines = shown or {}, {}
    for symbol in [] if choice.symbol is None else _enclosing(file.symbols, choice.symbol):
        in_full = choice.in_full and symbol == choice.symbol
        if in_full or symbol not in shown:
            lines[symbol] = _line(file.symbols, symbol, in_full)
            cost += _size(lines[symbol]) - (_size(shown[symbol]) if symbol in shown else 0)
    return lines, cost


def _enclosing(symbols: Sequence[Symbol], index: int) -> list[int]:
    """The symbols around one, outermost first, and then that one."""
    chain = [index]
    while (parent := symbols[chain[0]].parent) is not None:
        chain.insert(0, parent)
    return chain


def _line(symbols: Sequence[Symbol], index: int, in_full: bool) -> str:
    symbol = symbols[index]
    indent = "  " * (len(_enclosing(symbols, index)) - 1)
    return (
        f" {symbol.line} {indent}{symbol.signature if in_full else shortened(symbol.signature, symbol.name)}"
    )


def _size(line: str) -> int:
    return len(line.encode()) + 1
