"""The reference graph: a file points to each file that defines a name it uses."""

from collections.abc import Set

import numpy as np
from numpy.typing import NDArray

from scaffoldbench.navigation.index import Index
from scaffoldbench.navigation.paths import module_name

Scores = NDArray[np.float64]
"""A number for each file of an index, in its order."""

_ITERATIONS = 30


class Graph:
    """Held as file -> name -> file, which has far fewer edges than file -> file and the same walks."""

    def __init__(self, index: Index, stressed: Set[str] = frozenset()) -> None:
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
        telling = np.array([_weight(name, stressed) for name in self.names]) / self._definers
        weights = np.sqrt(counts) * telling[self._used]
        self._share = weights / _totals(self._user, weights, self.size)[self._user]

    def pagerank(self, start: Scores, damping: float) -> Scores:
        """Where a reader ends up who follows references and, now and then, starts again from `start`."""
        start = start / start.sum()
        rank: Scores = start
        for _ in range(_ITERATIONS):
            followed = damping * self._follow(rank)
            rank = followed + (1 - followed.sum()) * start
        return rank

    def reliance_on(self, scores: Scores) -> Scores:
        """For each file, the mean score of the files that its references lead to."""
        by_name = _totals(self._defined, scores[self._definer], len(self.names)) / self._definers
        return _totals(self._user, by_name[self._used] * self._share, self.size)

    def name_ranks(self, rank: Scores) -> NDArray[np.float64]:
        """What each definition of a name receives when files pass their rank on along their references."""
        return _totals(self._used, rank[self._user] * self._share, len(self.names)) / self._definers

    def _follow(self, rank: Scores) -> Scores:
        return _totals(self._definer, self.name_ranks(rank)[self._defined], self.size)


def _totals(groups: NDArray[np.intp], values: NDArray[np.float64], size: int) -> NDArray[np.float64]:
    return np.bincount(groups, values, size).astype(np.float64)


def _weight(name: str, stressed: Set[str]) -> float:
    """Short plain names (`get`, `items`) mostly belong to the language's own library."""
    distinctive = len(name) >= 8 and ("_" in name.strip("_") or not name.islower())
    return (10 if name in stressed else 1) * (10 if distinctive else 1) * (0.1 if name[:2] == "__" else 1)
