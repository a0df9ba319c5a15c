"""Ranks files and symbols by relevance to a problem statement, with personalised PageRank and BM25."""

import math
import posixpath
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise

import numpy as np

from scaffoldbench.navigation.graph import Graph, Scores
from scaffoldbench.navigation.index import Index
from scaffoldbench.navigation.outline import Symbol
from scaffoldbench.navigation.paths import is_peripheral, module_name
from scaffoldbench.navigation.words import IDENTIFIER, count_words, words_of

_MAX_QUERY_WORDS = 2000
_DOTTED_OR_SLASHED = re.compile(r"[\w./\\-]+")
_WRITTEN_AS_CODE = re.compile(r"(?<=[.`])\w+|\b\w+(?=[(`])")


class Ranking:
    """Personalised PageRank, biased to the files that the statement refers to or the agent touched."""

    def __init__(self, index: Index, statement: str, touched: Collection[str]) -> None:
        self.index = index
        self.statement = statement
        self.identifiers = identifiers_of(statement)
        self.touched = np.array([path in touched for path in index])
        self.graph = Graph(index, self.identifiers.keys())
        self.scores, pagerank = self._score_files()
        self._name_ranks = _scaled(self.graph.name_ranks(pagerank)) ** 0.25

    def files(self) -> list[str]:
        """The paths, best first. Scores are rounded so that floating-point noise cannot break a tie."""
        order = zip(~self.touched, -self.scores.round(9), self.index, strict=True)
        return [path for _, _, path in sorted(order)]

    def symbols(self, path: str) -> list[int]:
        """The indexes of a file's symbols, best first."""
        scores = [round(self._score_symbol(symbol), 9) for symbol in self.index[path].symbols]
        return sorted(range(len(scores)), key=lambda i: -scores[i])

    def _score_files(self) -> tuple[Scores, Scores]:
        pointed_at = self._mentioned() + self._defines_identifiers()
        pagerank = self.graph.pagerank(pointed_at**2 + 2 * self.touched + 1 / len(self.index), damping=0.85)
        return pagerank, pagerank

    def _score_symbol(self, symbol: Symbol) -> float:
        referenced = float(self._name_ranks[self.graph.names[symbol.name]])
        has_body = 0.2 * math.log10(symbol.last_line - symbol.first_line + 1)
        return 2 * self.identifiers.get(symbol.name, 0) + referenced + has_body

    def _mentioned(self) -> Scores:
        """Whether the statement has the end of a file's path, as in a traceback, a link or an import."""
        pairs = {
            pair
            for run in _DOTTED_OR_SLASHED.findall(self.statement)
            for pair in pairwise(re.split(r"[./\\]", run))
        }
        mentioned = []
        for path in self.index:
            stem, _, suffix = path.rpartition(".")
            in_full = tuple(stem.removesuffix("/__init__").split("/")[-2:]) in pairs
            mentioned.append((in_full + ((module_name(path), suffix) in pairs)) / 2)
        return np.array(mentioned)

    def _defines_identifiers(self) -> Scores:
        defined = [{symbol.name: 1 for symbol in outline.symbols} for outline in self.index.values()]
        return _scaled(bm25(defined, self.identifiers, b=0))


class BlendedRanking(Ranking):
    """Ranks by BM25 against the statement, plus personalised PageRank and the scores of related files.

    Related files are those that a file refers to, and those in its folder. The weights were fitted together,
    on other tasks than those whose results the docs report.
    """

    def __init__(self, index: Index, statement: str, touched: Collection[str]) -> None:
        self.query = query_of(statement)
        self.title = query_of(statement.strip().partition("\n")[0])
        # Weight each word by its rarity in names: `bulk` says more than `get` does.
        document_counts = Counter(
            word for file in index.values() for word in file.name_words.keys() & self.query
        )
        self._word_weights = {
            word: (1 + (word in self.title)) / count**0.25 for word, count in document_counts.items()
        }
        super().__init__(index, statement, touched)

    def _score_files(self) -> tuple[Scores, Scores]:
        direct = self._direct_evidence()
        direct[self.touched] = direct.max() + 1
        start = np.exp(direct - direct.max())
        pagerank = self.graph.pagerank(start, damping=0.5)
        folders = [posixpath.dirname(path) for path in self.index]
        best_in_folder = {folder: score for score, folder in sorted(zip(start, folders, strict=True))}
        around = (
            1.3 * np.log(pagerank * len(self.index) + 0.1)
            + 3.5 * np.sqrt(_scaled(self.graph.mean_of_referenced(start)))
            + 2.0 * np.sqrt([best_in_folder[folder] for folder in folders])
        )
        return direct + around, pagerank

    def _direct_evidence(self) -> Scores:
        bodies = [outline.words for outline in self.index.values()]
        names = [outline.name_words for outline in self.index.values()]
        paths = [count_words(path.rpartition(".")[0]) for path in self.index]
        evidence: Scores = (
            3.5 * _scaled(bm25(bodies, self.query))
            + 5.0 * _scaled(bm25(bodies, self.title))
            + 2.5 * _scaled(bm25(names, self.query))
            + 1.0 * _scaled(bm25(paths, self.query))
            + 3.5 * _scaled(bm25(paths, self.title))
            + 1.0 * self._defines_identifiers()
            + 2.5 * self._mentioned()
            + 0.15 * np.log1p([sum(words.values()) for words in bodies])
            - 1.5 * np.array([is_peripheral(path) for path in self.index])
        )
        return evidence

    def _score_symbol(self, symbol: Symbol) -> float:
        words = words_of(symbol.name)
        shared = 2 * sum(self._word_weights.get(word, 0) for word in words)
        return super()._score_symbol(symbol) + shared / math.sqrt(len(words) + 2)


def bm25(documents: Sequence[Mapping[str, int]], query: Mapping[str, float], b: float = 0.75) -> Scores:
    """Okapi BM25 (Robertson and Zaragoza, 2009), with k1 = 1.5."""
    columns = {word: column for column, word in enumerate(query)}
    counts = np.zeros((len(documents), len(columns)), np.float32)
    for row, document in enumerate(documents):
        for word in document.keys() & columns.keys():
            counts[row, columns[word]] = document[word]
    lengths = np.array([sum(document.values()) for document in documents])
    document_counts = np.count_nonzero(counts, axis=0)
    weights = np.log1p((len(documents) - document_counts + 0.5) / (document_counts + 0.5)) * list(
        query.values()
    )
    length_norm = 1.5 * (1 - b + b * lengths / max(lengths.mean(), 1))
    rows, found = counts.nonzero()
    matches = counts[rows, found] / (counts[rows, found] + length_norm[rows]) * weights[found]
    return np.bincount(rows, matches, len(documents)).astype(np.float64)


def query_of(text: str) -> dict[str, float]:
    """The text's words, weighted by log frequency so that a pasted log cannot dominate the query."""
    return {word: 1 + math.log(count) for word, count in count_words(text).most_common(_MAX_QUERY_WORDS)}


def identifiers_of(statement: str) -> dict[str, float]:
    """Each word of the statement, weighted by how likely it is to be an identifier in the code."""
    code = set(_WRITTEN_AS_CODE.findall(statement))
    words = list(dict.fromkeys(IDENTIFIER.findall(statement)))[:_MAX_QUERY_WORDS]
    return {w: 1.0 if w in code or "_" in w or w[1:] != w[1:].lower() else 0.2 for w in words}


def _scaled(scores: Scores) -> Scores:
    return scores / float(scores.max(initial=1e-12))
