"""BM25, and the queries that a problem statement gives."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from scaffoldbench.navigation.graph import Scores
from scaffoldbench.navigation.words import IDENTIFIER, count_words

_MAX_QUERY_WORDS = 2000
_WRITTEN_AS_CODE = re.compile(r"(?<=[.`])\w+|\b\w+(?=[(`])")


def bm25(documents: Sequence[Mapping[str, int]], query: Mapping[str, float], b: float = 0.75) -> Scores:
    """Okapi BM25 (Robertson and Zaragoza, 2009), with k1 = 1.5."""
    columns = {word: column for column, word in enumerate(query)}
    found = [
        (row, columns[word], document[word])
        for row, document in enumerate(documents)
        for word in sorted(document.keys() & columns.keys())
    ]
    rows, words, counts = np.array(found, np.intp).reshape(-1, 3).T
    lengths = np.array([sum(document.values()) for document in documents])
    holders = np.bincount(words, minlength=len(columns))
    weights = np.log1p((len(documents) - holders + 0.5) / (holders + 0.5)) * list(query.values())
    length_norm = 1.5 * (1 - b + b * lengths / max(lengths.mean(), 1))
    matches = counts / (counts + length_norm[rows]) * weights[words]
    return np.bincount(rows, matches, len(documents)).astype(np.float64)


def query_of(text: str) -> dict[str, float]:
    """The text's words, weighted by log frequency so that a pasted log cannot dominate the query."""
    return {word: 1 + math.log(count) for word, count in count_words(text).most_common(_MAX_QUERY_WORDS)}


def title_of(statement: str) -> str:
    return statement.strip().partition("\n")[0]


def identifiers_of(statement: str) -> dict[str, float]:
    """Each word of the statement, weighted by how likely it is to be an identifier in the code."""
    code = set(_WRITTEN_AS_CODE.findall(statement))
    words = list(dict.fromkeys(IDENTIFIER.findall(statement)))[:_MAX_QUERY_WORDS]
    return {w: 1.0 if w in code or "_" in w or w[1:] != w[1:].lower() else 0.2 for w in words}


def scaled(scores: Scores) -> Scores:
    """As shares of the best."""
    return scores / float(scores.max(initial=1e-12))
