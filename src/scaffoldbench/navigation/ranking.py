"""Which files matter to a problem statement."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from scaffoldbench.navigation.graph import Graph, Scores
from scaffoldbench.navigation.index import Index
from scaffoldbench.navigation.paths import is_peripheral, module_name
from scaffoldbench.navigation.words import IDENTIFIER, count_words


def bm25(documents: Sequence[Mapping[str, int]], query: Mapping[str, float], b: float = 0.75) -> Scores:
    """Okapi BM25 (Robertson and Zaragoza, 2009)."""
    k1 = 1.5
    counts = np.zeros((len(documents), len(query)))
    columns = {word: column for column, word in enumerate(query)}
    for row, document in enumerate(documents):
        for word in document.keys() & columns.keys():
            counts[row, columns[word]] = document[word]
    lengths = np.array([sum(document.values()) for document in documents])
    holders = np.count_nonzero(counts, axis=0)
    rarity = np.log1p((len(documents) - holders + 0.5) / (holders + 0.5))
    slack = k1 * (1 - b + b * lengths / max(lengths.mean(), 1))
    return (counts / (counts + slack[:, None]) * rarity * list(query.values())).sum(axis=1)


def rank_files(index: Index, graph: Graph, statement: str, touched: Collection[str], blend: bool) -> Scores:
    mentioned = set(IDENTIFIER.findall(statement))
    start = np.array([0.01 + (module_name(p) in mentioned) + 10 * (p in touched) for p in index])
    if not blend:
        return graph.pagerank(start)
    query = {word: 1 + math.log(count) for word, count in count_words(statement).items()}
    words = bm25([outline.words for outline in index.values()], query)
    words *= [0.5 if is_peripheral(path) else 1 for path in index]
    words /= max(words.max(), 1e-9)
    rank = graph.pagerank(start + words**4)
    return words + 0.2 * rank / rank.max()
