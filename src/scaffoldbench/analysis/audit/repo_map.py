"""Recognises a repo map in a request, ours or an outside agent's, and splits it into its files."""

import re
from typing import NamedTuple

from scaffoldbench.analysis.token_estimator import Part
from scaffoldbench.record.messages import Text

_ENTRY = re.compile(r"^(\S[^\n]{0,300}\w):$", re.MULTILINE)


class MapEntry(NamedTuple):
    """One file in a map, and where its lines are in the map's text."""

    path: str
    start: int
    end: int


def is_repo_map(part: Part) -> bool:
    """Whether it is code that no tool returned, given as a line `path:` for each file and not in full."""
    if type(part) is not Text or part.segment != "retrieved_code":
        return False
    first = _ENTRY.search(part.text)
    return first is not None and "```" not in part.text[: first.start()]


def map_entries(text: str) -> list[MapEntry]:
    found = list(_ENTRY.finditer(text))
    ends = [*(each.start() for each in found[1:]), len(text)]
    return [MapEntry(each[1], each.start(), end) for each, end in zip(found, ends, strict=True)]
