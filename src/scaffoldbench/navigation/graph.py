"""The reference graph and PageRank over it. A file points to each file that defines a name it uses."""

from collections.abc import Set

import numpy as np
from numpy.typing import NDArray

from scaffoldbench.navigation.index import Index
from scaffoldbench.navigation.paths import module_name

Scores = NDArray[np.float64]
"""A number for each file of an index, or for each of their symbols, in order."""

_ITERATIONS = 30


class Graph:
    """The reference graph, stored as file -> name -> file, which needs far fewer edges than file -> file."""

    def __init__(self, index: Index, mentioned: Set[str] = frozenset()) -> None:
        self.size = len(index)
        self.names: dict[str, int] = {}
        definitions = [
            (file, self.names.setdefault(name, len(self.names)))
            for file, (path, outline) in enumerate(index.items())
            for name in dict.fromkeys([module_name(path), *(symbol.name for symbol in outline.symbols)])
        ]
        uses = [
            (file, self.names[name], count)
            for file, outline in enumerate(index.values())
            for name, count in outline.references.items()
            if name in self.names
        ]
        self._definer, self._defined = np.array(definitions, dtype=np.intp).reshape(-1, 2).T
        self._user, self._used, counts = np.array(uses, dtype=np.intp).reshape(-1, 3).T
        self._definers = np.bincount(self._defined, minlength=len(self.names))
        # A name that many files define says little about which of them is meant.
        name_weights = np.array([_weight(name, mentioned) for name in self.names]) / self._definers
        weights = np.sqrt(counts) * name_weights[self._used]
        self._share = weights / _totals(self._user, weights, self.size)[self._user]

    def pagerank(self, start: Scores, damping: float) -> Scores:
        """Personalised PageRank, by power iteration, with `start` as the personalisation vector."""
        start = start / start.sum()
        rank: Scores = start
        for _ in range(_ITERATIONS):
            followed = damping * self._follow(rank)
            rank = followed + (1 - followed.sum()) * start
        return rank

    def mean_of_referenced(self, scores: Scores) -> Scores:
        """For each file, the weighted mean score of the files that it refers to."""
        by_name = _totals(self._defined, scores[self._definer], len(self.names)) / self._definers
        return _totals(self._user, by_name[self._used] * self._share, self.size)

    def name_ranks(self, rank: Scores) -> NDArray[np.float64]:
        """For each name, the rank that one of its definitions receives from the files that use it."""
        return _totals(self._used, rank[self._user] * self._share, len(self.names)) / self._definers

    def _follow(self, rank: Scores) -> Scores:
        return _totals(self._definer, self.name_ranks(rank)[self._defined], self.size)


def _totals(groups: NDArray[np.intp], values: NDArray[np.float64], size: int) -> NDArray[np.float64]:
    return np.bincount(groups, values, size).astype(np.float64)


def _weight(name: str, mentioned: Set[str]) -> float:
    """A name's edge weight. Short plain names (`get`, `items`) mostly belong to the standard library."""
    distinctive = len(name) >= 8 and ("_" in name.strip("_") or not name.islower())
    return (10 if name in mentioned else 1) * (10 if distinctive else 1) * (0.1 if name[:2] == "__" else 1)
