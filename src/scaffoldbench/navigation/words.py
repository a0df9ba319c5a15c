"""Splits text into stemmed words for BM25, so that `parse_date`, `parseDate` and "parsing dates" match."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain

IDENTIFIER = re.compile(r"[^\W\d]\w*")
_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\WA-Z_\d]+")
_ENDING = re.compile(r"(?<=...)(?:ations?|ions?|ings?|ie[sd]|ed|es|e|y|(?<!s)s)$")


def count_words(text: str) -> Counter[str]:
    return count_words_in(IDENTIFIER.findall(text))


def count_words_in(identifiers: Iterable[str]) -> Counter[str]:
    return Counter(chain.from_iterable(map(words_of, identifiers)))


@lru_cache(maxsize=1 << 16)
def words_of(identifier: str) -> tuple[str, ...]:
    """The stem of each part of an identifier and, if it has several, the whole."""
    parts = [part for part in _PART.findall(identifier) if len(part) > 1]
    whole = identifier.replace("_", "")
    if len(whole) > 1 and parts != [whole]:
        parts.append(whole)
    return tuple(map(_stem, parts))


@lru_cache(maxsize=1 << 16)
def _stem(word: str) -> str:
    return _ENDING.sub("", word.lower())
