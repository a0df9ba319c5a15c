"""Estimates which definitions a problem statement's fix will change, among those of the best files."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from scaffoldbench.navigation.bm25 import bm25, identifiers_of, query_of, scaled, title_of
from scaffoldbench.navigation.graph import Scores
from scaffoldbench.navigation.index import Index
from scaffoldbench.navigation.words import IDENTIFIER, count_words, count_words_in

_MAX_PLACES = 2000
# A call to a name with more definitions than this says nothing of which is meant.
_MAX_DEFINITIONS = 30
_PLACE = re.compile(r'(?<![\w-])([\w-]+\.\w+)(?:", line |:|#L|\()(\d{1,9})')


class SymbolRanking:
    """A conditional logit model over the symbols of some files, which come best first.

    Its weights were fitted by maximum likelihood, on other tasks than those whose results the docs report.
    """

    def __init__(self, files: Index, statement: str) -> None:
        self.files = files
        self.statement = statement
        self.symbols = [symbol for file in files.values() for symbol in file.symbols]
        self.uses = [names.split() for file in files.values() for names in file.uses]
        counts = [len(file.symbols) for file in files.values()]
        self.starts = np.cumsum([0, *counts])
        self.file_of = np.repeat(np.arange(len(files)), counts)

    def probabilities(self, file_scores: Scores) -> list[Scores]:
        """For each file, a probability for each of its symbols. They sum to 1. Scores are log odds."""
        if not self.symbols:
            return [np.zeros(0) for _ in self.files]
        of_files = (
            file_scores
            - 0.58 * np.log1p(np.arange(len(self.files)))
            - 0.65 * np.log1p([sum(file.words.values()) for file in self.files.values()])
        )
        scores = of_files[self.file_of] + self._by_text() + self._by_shape() + 1.3 * self._at_cited_line()
        # A statement names what its author called, and the fault is often a call further down.
        scores += 0.22 * np.log1p(1000 * self._passed_to_callees(softmax(scores)))
        return np.split(softmax(scores), self.starts[1:-1])

    def _by_text(self) -> Scores:
        query, title = query_of(self.statement), query_of(title_of(self.statement))
        as_code = {name: 1 for name, weight in identifiers_of(self.statement).items() if weight == 1}
        bodies = [body.split() for file in self.files.values() for body in file.bodies]
        words = [count_words_in(body) for body in bodies]
        names = [count_words(symbol.name) for symbol in self.symbols]
        by_title = scaled(bm25(words, title))
        spellings = set(map(_plain, IDENTIFIER.findall(self.statement)))
        is_named = _array(_plain(symbol.name) in spellings for symbol in self.symbols)
        return (
            2.2 * by_title
            + 0.7 * self._scaled_by_file(bm25(words, query))
            + 1.35 * scaled(bm25([Counter(body) for body in bodies], as_code))
            + 0.66 * np.log1p(self._quoted(bodies))
            + 1.3 * scaled(bm25(names, query))
            + 0.8 * _array(len(name.keys() & query) / max(len(name), 1) for name in names)
            + self._of_parent(1.5 * by_title + 1.0 * is_named)
        )

    def _by_shape(self) -> Scores:
        """Whatever the statement says, fixes fall in long functions that call many others, and in helpers."""
        return (
            0.58 * np.log1p(_array(map(len, self.uses)))
            + 0.25 * np.log(_array(symbol.last_line - symbol.first_line + 1 for symbol in self.symbols))
            + 0.58 * _array(s.name.startswith("_") and not s.name.startswith("__") for s in self.symbols)
        )

    def _quoted(self, bodies: list[list[str]]) -> Scores:
        """The pairs of adjacent words that each shares with the statement, as a message or a traceback would.

        A pair that several symbols have is divided among them.
        """
        pairs = set(pairwise(IDENTIFIER.findall(self.statement)))
        shared = [sorted(pairs.intersection(pairwise(body))) for body in bodies]
        holders = Counter(pair for found in shared for pair in found)
        return _array(sum(1 / holders[pair] for pair in found) for found in shared)

    def _at_cited_line(self) -> Scores:
        """Whether each holds a line that the statement cites, as tracebacks, compilers and links do."""
        cited = defaultdict(set)
        for name, line in _PLACE.findall(self.statement)[:_MAX_PLACES]:
            cited[name].add(int(line))
        return _array(
            any(symbol.first_line <= line <= symbol.last_line for line in cited[posixpath.basename(path)])
            for path, file in self.files.items()
            for symbol in file.symbols
        )

    def _passed_to_callees(self, probabilities: Scores) -> Scores:
        """What each receives when every symbol divides its probability among those that it refers to."""
        files = self.file_of.tolist()
        anywhere, in_file = defaultdict(list), defaultdict(list)
        for index, (symbol, file) in enumerate(zip(self.symbols, files, strict=True)):
            anywhere[symbol.name].append(index)
            in_file[file, symbol.name].append(index)
        received = [0.0] * len(self.symbols)
        for names, file, probability in zip(self.uses, files, probabilities.tolist(), strict=True):
            found = [in_file.get((file, name)) or anywhere.get(name, []) for name in names]
            found = [definitions for definitions in found if 0 < len(definitions) <= _MAX_DEFINITIONS]
            for definitions in found:
                for callee in definitions:
                    received[callee] += probability / len(found) / len(definitions)
        return _array(received)

    def _of_parent(self, scores: Scores) -> Scores:
        parents = np.array([-1 if symbol.parent is None else symbol.parent for symbol in self.symbols])
        return np.where(parents < 0, 0, scores[self.starts[self.file_of] + parents])

    def _scaled_by_file(self, scores: Scores) -> Scores:
        return np.concatenate([scaled(of_file) for of_file in np.split(scores, self.starts[1:-1])])


def softmax(scores: Scores) -> Scores:
    weights: Scores = np.exp(scores - scores.max(initial=-np.inf))
    return weights / float(weights.sum())


def _plain(name: str) -> str:
    return name.lower().replace("_", "")


def _array(values: Iterable[float]) -> Scores:
    return np.fromiter(values, np.float64)
