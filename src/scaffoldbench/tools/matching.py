"""Finding where a piece of text belongs in a file: exactly, but for whitespace, or by similarity."""

import heapq
import re
from collections.abc import Sequence
from itertools import accumulate, islice
from typing import Literal, NamedTuple, NoReturn

from scaffoldbench.tools.protocol import ToolError
from scaffoldbench.tools.read import numbered
from scaffoldbench.tools.textfile import split_lines

Step = Literal["exact", "whitespace", "similar"]

DEFAULT_THRESHOLD = 0.95
RIVAL_MARGIN = 0.02
"""A second place that scores within this of the best makes a match by similarity ambiguous."""

_WORTH_SHOWING = 0.55
_HINT_LINES = 40
_LINES_MORE_OR_FEWER = 2
_CHARACTERS_COMPARED = 2_000_000
_LONGEST_COMPARED = 20_000
_WORD = re.compile(r"\w+")


class Place(NamedTuple):
    """The lines from `start` up to `end`, counted from 0."""

    start: int
    end: int
    score: float = 1.0


def occurrences(text: str, search: str) -> list[int]:
    """Where `search` begins in `text`, overlaps included: the first hundred places."""
    return [found.start() for found in islice(re.finditer(f"(?={re.escape(search)})", text), 100)]


def line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset)


def squeezed(line: str) -> str:
    return " ".join(line.split())


def same_but_for_whitespace(lines: Sequence[str], search: str) -> list[Place]:
    """Places that differ from `search` only in indentation, runs of spaces and blank lines."""
    numbers, content = _content(lines)
    wanted = _content(split_lines(search))[1]
    return [
        Place(numbers[index], numbers[index + len(wanted) - 1] + 1)
        for index, line in enumerate(content)
        if wanted and line == wanted[0] and content[index : index + len(wanted)] == wanted
    ]


def most_similar(lines: Sequence[str], search: str) -> list[Place]:
    """The place most like `search`, then the best one elsewhere.

    The score is the share of both texts' characters, whitespace squeezed, that they have in common in order.
    """
    from rapidfuzz import process
    from rapidfuzz.distance import Indel

    numbers, content = _content(lines)
    wanted = _content(split_lines(search))[1]
    query = "\n".join(wanted)
    if not query or len(query) > _LONGEST_COMPARED:
        return []
    sizes = range(max(1, len(wanted) - _LINES_MORE_OR_FEWER), len(wanted) + _LINES_MORE_OR_FEWER + 1)
    starts = _likely_starts(content, wanted, _CHARACTERS_COMPARED // max(len(query), 100))
    windows = [(start, start + size) for start in starts for size in sizes if start + size <= len(content)]
    ranked = process.extract(
        query,
        ("\n".join(content[start:end]) for start, end in windows),
        scorer=Indel.normalized_similarity,
        score_cutoff=0.5,
        limit=None,
    )
    places = [Place(numbers[windows[i][0]], numbers[windows[i][1] - 1] + 1, score) for _, score, i in ranked]
    return places[:1] + [place for place in places if _is_elsewhere(place, places[0])][:1]


def refuse_as_ambiguous(what: str, path: str, lines: Sequence[int], advice: str = "") -> NoReturn:
    shown = ", ".join(str(line + 1) for line in lines[:10]) + (", ..." if len(lines) > 10 else "")
    raise ToolError(
        f"{what} matches more than one place in {path} (lines {shown}), so nothing was changed. "
        f"Include enough of the surrounding lines to single one out.{advice}",
        outcome="ambiguous",
    )


def refuse_as_missing(what: str, path: str, lines: Sequence[str], nearest: Sequence[Place]) -> NoReturn:
    message = f"{what} was not found in {path}, so nothing was changed. "
    if nearest and nearest[0].score >= _WORTH_SHOWING:
        start, end, score = nearest[0]
        excerpt = numbered([line[:500] for line in lines[start:end][:_HINT_LINES]], start + 1)
        lead = "These lines differ from it only in whitespace" if score == 1 else "These lines are nearest"
        message += f"{lead}. Copy them exactly, without the numbers:\n{excerpt}"
    else:
        message += "Read the file again, and copy the lines exactly."
    raise ToolError(message, outcome="no_match", score=round(nearest[0].score, 4) if nearest else 0.0)


def _content(lines: Sequence[str]) -> tuple[list[int], list[str]]:
    numbers = [number for number, line in enumerate(lines) if not line.isspace()]
    return numbers, [squeezed(lines[number]) for number in numbers]


def _likely_starts(content: Sequence[str], wanted: Sequence[str], count: int) -> Sequence[int]:
    """In a long file, only the windows that share most words with the search are worth comparing."""
    if len(content) <= count:
        return range(len(content))
    words = set(_WORD.findall("\n".join(wanted)))
    votes = [0, *accumulate(sum(1 if w in words else -1 for w in _WORD.findall(line)) for line in content)]
    last = len(content)
    return sorted(heapq.nlargest(count, range(last), lambda i: votes[min(i + len(wanted), last)] - votes[i]))


def _is_elsewhere(place: Place, best: Place) -> bool:
    shared = min(place.end, best.end) - max(place.start, best.start)
    return shared * 2 < min(place.end - place.start, best.end - best.start)
