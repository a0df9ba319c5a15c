"""Applies a SEARCH/REPLACE block to lines that match its SEARCH part only approximately."""

import math
from collections.abc import Sequence
from itertools import pairwise

from scaffoldbench.tools.matching import collapse_whitespace

_MIN_LINE_SIMILARITY = 0.6
_TAB = 4


def apply_block(found: Sequence[str], search: Sequence[str], replace: Sequence[str]) -> list[str] | None:
    """`found` with the block's change applied, or `None` if the block changes a line that is not there.

    Lines that the block does not change are kept as they are in the file, even if the model misquoted them.
    """
    from rapidfuzz.distance import Levenshtein

    pairs = _align(search, found)
    indents = {i: (_indent(search[i]), _indent(found[j])) for i, j in pairs.items() if search[i].strip()}
    step = math.gcd(*(_width(_indent(line)) for line in [*search, *replace] if line.strip()))
    lines: list[str] = []
    done = 0
    for run in Levenshtein.opcodes(search, replace):
        quoted = range(run.src_start, run.src_end)
        present = [pairs[i] for i in quoted if i in pairs]
        if run.tag != "equal" and any(search[i].strip() and i not in pairs for i in quoted):
            return None
        if present:
            lines += found[done : present[-1] + 1 if run.tag == "equal" else present[0]]
            done = present[-1] + 1
        if run.tag != "equal":
            anchors = [indents[i] for i in sorted(indents, key=lambda i: abs(i - run.src_start + 0.25))]
            lines += (_reindented(line, anchors, step) for line in replace[run.dest_start : run.dest_end])
    return [*lines, *found[done:]]


def _align(search: Sequence[str], found: Sequence[str]) -> dict[int, int]:
    """Align the lines, in order: map indexes in `search` to indexes in `found`."""
    from rapidfuzz.distance import Indel

    ours, theirs = list(map(collapse_whitespace, search)), list(map(collapse_whitespace, found))
    # Align equal non-blank lines first: blank lines all match each other, and would skew the alignment.
    left, right = ([i for i, line in enumerate(lines) if line] for lines in (ours, theirs))
    blocks = Indel.opcodes([ours[i] for i in left], [theirs[j] for j in right]).as_matching_blocks()
    pairs = {left[block.a + n]: right[block.b + n] for block in blocks for n in range(block.size)}
    for (top, first), (bottom, last) in pairwise([(-1, -1), *pairs.items(), (len(ours), len(theirs))]):
        likeliest_first = sorted(
            (not ours[i], -score, i, j)
            for i in range(top + 1, bottom)
            for j in range(first + 1, last)
            if (score := Indel.normalized_similarity(ours[i], theirs[j])) >= _MIN_LINE_SIMILARITY
        )
        for _, _, i, j in likeliest_first:
            if i not in pairs and all((i - a) * (j - b) > 0 for a, b in pairs.items()):
                pairs[i] = j
    return pairs


def _reindented(line: str, anchors: Sequence[tuple[str, str]], step: int) -> str:
    """Indent `line` as the file does. `anchors` are (model's, file's) indentations, nearest line first."""
    if not line.strip() or all(written == real for written, real in anchors):
        return line
    indent = _indent(line)
    written, real = next((anchor for anchor in anchors if anchor[0] == indent), anchors[0])
    deeper = _width(indent) - _width(written)
    if not deeper:
        indent = real
    elif any("\t" in real for _, real in anchors):
        indent = "\t" * (real.count("\t") + round(deeper / (step if 2 <= step <= 8 else _TAB)))
    else:
        indent = " " * (len(real) + deeper)
    return indent + line.lstrip(" \t")


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _width(indent: str) -> int:
    return len(indent.expandtabs(_TAB))
