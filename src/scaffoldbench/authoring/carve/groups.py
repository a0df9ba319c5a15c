"""Choosing a connected group of functions of a given size, which overlaps little with earlier groups."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from scaffoldbench.task.carved.functions import Function

TOLERANCE = 0.1
"""How far a group's lines may be from those asked for."""
MAX_OVERLAP = 0.2
"""The share of the smaller group's lines that two groups may have in common."""

_MAX_STARTS = 100
_CANDIDATES = 5
_MAX_NAMESAKES = 3
"""A name that more functions have says nothing about which is meant."""
_CALL, _SAME_CLASS = 1.0, 0.25

Group = frozenset[Function]


class CallGraph:
    """Two functions are linked if one names the other or its class, or if they are methods of one class."""

    def __init__(self, functions: Collection[Function]) -> None:
        self.functions = sorted(functions)
        self.links: dict[Function, dict[Function, float]] = {function: {} for function in self.functions}
        for function, other, weight in _links(self.functions):
            if other != function and weight > self.links[function].get(other, 0):
                self.links[function][other] = self.links[other][function] = weight
        self.spans_files = any(f.path != other.path for f, others in self.links.items() for other in others)

    def components(self) -> Iterator[Group]:
        seen: set[Function] = set()
        for start in self.functions:
            found, waiting = set(), [start]
            while waiting:
                if (function := waiting.pop()) not in seen:
                    seen.add(function)
                    found.add(function)
                    waiting += self.links[function]
            if found:
                yield frozenset(found)


def lines_of(functions: Collection[Function]) -> int:
    return sum(function.lines for function in functions)


def choose_group(graph: CallGraph, lines: int, earlier: Sequence[Group], seed: int) -> Group | None:
    """Of several groups grown from random functions, the one that has least in common with earlier ones."""
    rng = random.Random(f"{seed} {lines} {len(earlier)}")
    large_enough = (part for part in graph.components() if lines_of(part) >= lines * (1 - TOLERANCE))
    starts = sorted(function for part in large_enough for function in part)
    uses = Counter(function for group in earlier for function in group)
    starts.sort(key=lambda function: (uses[function], rng.random()))
    grown = (_Growth(graph, lines, earlier, rng).grown_from(start) for start in starts[:_MAX_STARTS])
    usable = (g for g in grown if g and (len({function.path for function in g}) > 1 or not graph.spans_files))
    return min(
        islice(usable, _CANDIDATES),
        key=lambda group: sum(function.lines * uses[function] for function in group),
        default=None,
    )


class _Growth:
    """Grows one group, adding at each step the function that is most closely linked to it."""

    def __init__(self, graph: CallGraph, lines: int, earlier: Sequence[Group], rng: random.Random) -> None:
        self._graph, self._rng = graph, rng
        self._lines = lines
        self._least, self._most = math.ceil(lines * (1 - TOLERANCE)), math.floor(lines * (1 + TOLERANCE))
        self._may_share = {group: MAX_OVERLAP * min(lines_of(group), self._least) for group in earlier}
        self._used = set[Function]().union(*earlier)
        self._wanted_files = min(2 + lines // 200, 8)
        self._group: set[Function] = set()
        self._size = 0
        self._files: set[str] = set()
        self._next: dict[Function, float] = {}

    def grown_from(self, start: Function) -> Group | None:
        self._next[start] = 0
        while self._next and self._size < self._lines:
            best = max(self._next, key=self._preference)
            del self._next[best]
            if self._fits(best):
                self._add(best)
        return frozenset(self._group) if self._size >= self._least else None

    def _preference(self, function: Function) -> tuple[bool, bool, float]:
        adds_file = len(self._files) < self._wanted_files and function.path not in self._files
        if function not in self._used:
            return True, adds_file and self._next[function] >= _CALL, self._next[function]
        # Only a few lines may be shared, so they go to short functions that lead to unused ones.
        beyond = self._graph.links[function].keys() - self._used - self._group
        return False, adds_file and len(self._files) == 1, (1 + lines_of(beyond)) / function.lines

    def _fits(self, function: Function) -> bool:
        allowed = (left for group, left in self._may_share.items() if function in group)
        return function.lines <= min(self._most - self._size, *allowed, math.inf)

    def _add(self, function: Function) -> None:
        self._group.add(function)
        self._size += function.lines
        self._files.add(function.path)
        for group in self._may_share:
            self._may_share[group] -= function.lines * (function in group)
        for other, weight in self._graph.links[function].items():
            if other not in self._group:
                # The random part breaks ties, and never outweighs a call.
                self._next[other] = (self._next.get(other) or self._rng.random() / 2) + weight


def _links(functions: Sequence[Function]) -> Iterator[tuple[Function, Function, float]]:
    by_name, by_class = defaultdict(list), defaultdict(list)
    for function in functions:
        by_name[function.short_name].append(function)
        by_class[function.owner.rpartition(".")[2]].append(function)
    for function in functions:
        siblings = by_class[function.owner.rpartition(".")[2]] if function.owner else []
        yield from ((function, other, _SAME_CLASS) for other in siblings if _may_share_class(function, other))
        for name in sorted(function.mentions):
            yield from ((function, other, _CALL) for other in _meant(function, by_name.get(name, [])))
            yield from ((function, other, _SAME_CLASS) for other in by_class.get(name, []))


def _may_share_class(one: Function, other: Function) -> bool:
    """A Python class is in one file. In Go and C++, its methods may be spread over several."""
    return one.path == other.path or not one.path.endswith(".py")


def _meant(caller: Function, namesakes: list[Function]) -> list[Function]:
    """Which of the functions of one name a caller may mean: the nearest, if there are many."""
    in_file = [function for function in namesakes if function.path == caller.path]
    in_class = [function for function in in_file if function.owner == caller.owner]
    return next((found for found in (namesakes, in_file, in_class) if len(found) <= _MAX_NAMESAKES), [])
