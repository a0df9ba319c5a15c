"""Finds an edit's search text in a file: exactly, ignoring whitespace, or by fuzzy matching."""

import heapq
import re
from collections.abc import Sequence
from itertools import accumulate, islice
from typing import Literal, NamedTuple, NoReturn

from scaffoldbench.tools.protocol import ToolError
from scaffoldbench.tools.read import excerpt
from scaffoldbench.tools.textfile import split_lines

MatchLevel = Literal["exact", "whitespace", "similar"]

DEFAULT_THRESHOLD = 0.95
AMBIGUITY_MARGIN = 0.02
"""A fuzzy match is ambiguous if a second match scores within this of the best."""

_MIN_HINT_SCORE = 0.55
_HINT_LINES = 40
_HINT_WIDTH = 500
_LINE_COUNT_TOLERANCE = 2
_CHARACTERS_COMPARED = 2_000_000
_LONGEST_COMPARED = 20_000
_WORD = re.compile(r"\w+")


class LineMatch(NamedTuple):
    """The matched lines from `start` up to `end`, counted from 0, and their similarity to the search text."""

    start: int
    end: int
    score: float = 1.0


def occurrences(text: str, search: str) -> list[int]:
    """The first hundred offsets at which `search` occurs in `text`, overlaps included."""
    return [found.start() for found in islice(re.finditer(f"(?={re.escape(search)})", text), 100)]


def line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset)


def collapse_whitespace(line: str) -> str:
    return " ".join(line.split())


def whitespace_matches(lines: Sequence[str], search: str) -> list[LineMatch]:
    """The line ranges that differ from `search` only in indentation, runs of spaces and blank lines."""
    numbers, content = _content(lines)
    wanted = _content(split_lines(search))[1]
    return [
        LineMatch(numbers[index], numbers[index + len(wanted) - 1] + 1)
        for index, line in enumerate(content)
        if wanted and line == wanted[0] and content[index : index + len(wanted)] == wanted
    ]


def fuzzy_matches(lines: Sequence[str], search: str) -> list[LineMatch]:
    """The best fuzzy match for `search`, then the best one elsewhere in the file.

    The score is the normalised Indel (longest common subsequence) similarity, with whitespace collapsed.
    """
    from rapidfuzz import process
    from rapidfuzz.distance import Indel

    numbers, content = _content(lines)
    wanted = _content(split_lines(search))[1]
    query = "\n".join(wanted)
    if not query or len(query) > _LONGEST_COMPARED:
        return []
    sizes = range(max(1, len(wanted) - _LINE_COUNT_TOLERANCE), len(wanted) + _LINE_COUNT_TOLERANCE + 1)
    starts = _likely_starts(content, wanted, _CHARACTERS_COMPARED // max(len(query), 100))
    windows = [(start, start + size) for start in starts for size in sizes if start + size <= len(content)]
    ranked = process.extract(
        query,
        ("\n".join(content[start:end]) for start, end in windows),
        scorer=Indel.normalized_similarity,
        score_cutoff=0.5,
        limit=None,
    )
    places = [
        LineMatch(numbers[windows[i][0]], numbers[windows[i][1] - 1] + 1, score) for _, score, i in ranked
    ]
    return places[:1] + [place for place in places if _is_elsewhere(place, places[0])][:1]


def raise_ambiguous(what: str, path: str, lines: Sequence[int], advice: str = "") -> NoReturn:
    shown = ", ".join(str(line + 1) for line in lines[:10]) + (", ..." if len(lines) > 10 else "")
    raise ToolError(
        f"{what} matches more than one place in {path} (lines {shown}), so nothing was changed. "
        f"Include enough of the surrounding lines to single one out.{advice}",
        outcome="ambiguous",
    )


def raise_not_found(what: str, path: str, lines: Sequence[str], nearest: Sequence[LineMatch]) -> NoReturn:
    message = f"{what} was not found in {path}, so nothing was changed. "
    if nearest and nearest[0].score >= _MIN_HINT_SCORE:
        start, end, score = nearest[0]
        shown = excerpt(lines[start:end], start + 1, _HINT_LINES, _HINT_WIDTH)
        lead = "These lines differ from it only in whitespace" if score == 1 else "These lines are nearest"
        message += f"{lead}. Copy them exactly, without the numbers:\n{shown}"
    else:
        message += "Read the file again, and copy the lines exactly."
    raise ToolError(message, outcome="no_match", score=round(nearest[0].score, 4) if nearest else 0.0)


def _content(lines: Sequence[str]) -> tuple[list[int], list[str]]:
    numbers = [number for number, line in enumerate(lines) if not line.isspace()]
    return numbers, [collapse_whitespace(lines[number]) for number in numbers]


def _likely_starts(content: Sequence[str], wanted: Sequence[str], count: int) -> Sequence[int]:
    """The start lines to try. In a long file, only the `count` that share most words with the search."""
    if len(content) <= count:
        return range(len(content))
    words = set(_WORD.findall("\n".join(wanted)))
    votes = [0, *accumulate(sum(1 if w in words else -1 for w in _WORD.findall(line)) for line in content)]
    last = len(content)
    return sorted(heapq.nlargest(count, range(last), lambda i: votes[min(i + len(wanted), last)] - votes[i]))


def _is_elsewhere(place: LineMatch, best: LineMatch) -> bool:
    shared = min(place.end, best.end) - max(place.start, best.start)
    return shared * 2 < min(place.end - place.start, best.end - best.start)
