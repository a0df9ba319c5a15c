"""Ranks files by relevance to a problem statement, with personalised PageRank and BM25."""

import math
import posixpath
import re
from collections.abc import Collection
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from scaffoldbench.navigation.bm25 import bm25, identifiers_of, query_of, scaled, title_of
from scaffoldbench.navigation.graph import Graph, Scores
from scaffoldbench.navigation.index import Index
from scaffoldbench.navigation.map_layout import Candidate
from scaffoldbench.navigation.outline import Symbol
from scaffoldbench.navigation.paths import is_peripheral, is_test, module_name
from scaffoldbench.navigation.symbol_ranking import SymbolRanking, softmax
from scaffoldbench.navigation.words import count_words

Flags = NDArray[np.bool_]

_SHORTLIST = 60
# A file is left out if its probability is under this share of the average file's.
_LEAST_OF_AVERAGE = 0.05
# A file that defines nothing can be shown only as a bare path, which seldom helps.
_LEAST_FOR_BARE_PATH = 0.1
_DOTTED_OR_SLASHED = re.compile(r"[\w./\\-]+")


class Ranking:
    """Personalised PageRank, biased to the files that the statement refers to or the agent touched."""

    def __init__(self, index: Index, statement: str, touched: Collection[str]) -> None:
        self.index = index
        self.statement = statement
        self.identifiers = identifiers_of(statement)
        self.touched = np.array([path in touched for path in index])
        self.graph = Graph(index, self.identifiers.keys())
        self.scores = self._score_files()

    def candidates(self, max_files: int) -> list[Candidate]:
        """The files that the map may show: those touched, and then the others, most probable first."""
        paths, scores = list(self.index), self.scores
        # Scores are rounded so that floating-point noise cannot break a tie.
        order = np.lexsort((-scores.round(9), ~self.touched))
        best = [file for file in order if self.index[paths[file]].words][: max(max_files, _SHORTLIST)]
        if not best:
            return []
        shortlist = {paths[file]: self.index[paths[file]] for file in best}
        of_files, shares = self._probabilities(shortlist, scores[best], self.touched[best])
        files = []
        for place in np.lexsort((-of_files.round(12), ~self.touched[best])):
            path, probability = paths[best[place]], round(float(of_files[place]), 12)
            of_symbols = dict(enumerate((probability * shares[place]).round(12).tolist()))
            is_worth_listing = bool(of_symbols) or path in self.statement
            least = _LEAST_OF_AVERAGE / len(paths) if is_worth_listing else _LEAST_FOR_BARE_PATH
            if probability >= least or self.touched[best[place]]:
                files.append(Candidate(path, probability, shortlist[path].symbols, of_symbols))
        return files[:max_files]

    def _score_files(self) -> Scores:
        pointed_at = self._mentioned() + self._defines_identifiers()
        return self.graph.pagerank(pointed_at**2 + 2 * self.touched + 1 / len(self.index), damping=0.85)

    def _probabilities(self, shortlist: Index, scores: Scores, touched: Flags) -> tuple[Scores, list[Scores]]:
        """The probability that each of the best files is one to change, and its symbols' shares of it."""
        references = scaled(self.graph.name_ranks(self.scores)) ** 0.25

        def score(symbol: Symbol) -> float:
            referenced = float(references[self.graph.names[symbol.name]])
            lines = symbol.last_line - symbol.first_line + 1
            return 2 * self.identifiers.get(symbol.name, 0) + referenced + 0.5 * math.log(lines)

        shares = [softmax(np.array(list(map(score, file.symbols)))) for file in shortlist.values()]
        return scores / scores.sum(), shares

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
        return scaled(bm25(defined, self.identifiers, b=0))


class BlendedRanking(Ranking):
    """Ranks by BM25 against the statement, plus personalised PageRank and the scores of related files.

    Related files are those that a file refers to, and those in its folder. The weights were fitted together,
    on other tasks than those whose results the docs report.
    """

    def _score_files(self) -> Scores:
        direct = self._direct_evidence()
        direct[self.touched] = direct.max() + 1
        start = np.exp(direct - direct.max())
        pagerank = self.graph.pagerank(start, damping=0.5)
        folders = [posixpath.dirname(path) for path in self.index]
        best_in_folder = {folder: score for score, folder in sorted(zip(start, folders, strict=True))}
        around = (
            1.3 * np.log(pagerank * len(self.index) + 0.1)
            + 3.5 * np.sqrt(scaled(self.graph.mean_of_referenced(start)))
            + 2.0 * np.sqrt([best_in_folder[folder] for folder in folders])
        )
        return direct + around

    def _probabilities(self, shortlist: Index, scores: Scores, touched: Flags) -> tuple[Scores, list[Scores]]:
        """The mean of two estimates: from each file's own score, and from its symbols."""
        # Tests are in the index only if they were asked for.
        aside = [
            is_peripheral(path) and not is_test(path) and path not in self.statement for path in shortlist
        ]
        prior = np.where(touched, 2.0, -2.8 * np.array(aside))
        of_symbols = SymbolRanking(shortlist, self.statement).probabilities(0.09 * scores + prior)
        by_symbols = np.array([probabilities.sum() for probabilities in of_symbols])
        of_files = (softmax(0.29 * scores + prior) + by_symbols) / 2
        return of_files, [symbols / symbols.sum() for symbols in of_symbols]

    def _direct_evidence(self) -> Scores:
        query, title = query_of(self.statement), query_of(title_of(self.statement))
        bodies = [outline.words for outline in self.index.values()]
        names = [outline.name_words for outline in self.index.values()]
        paths = [count_words(path.rpartition(".")[0]) for path in self.index]
        evidence: Scores = (
            3.5 * scaled(bm25(bodies, query))
            + 5.0 * scaled(bm25(bodies, title))
            + 2.5 * scaled(bm25(names, query))
            + 1.0 * scaled(bm25(paths, query))
            + 3.5 * scaled(bm25(paths, title))
            + 1.0 * self._defines_identifiers()
            + 2.5 * self._mentioned()
            + 0.15 * np.log1p([sum(words.values()) for words in bodies])
            - 1.5 * np.array([is_peripheral(path) for path in self.index])
        )
        return evidence
