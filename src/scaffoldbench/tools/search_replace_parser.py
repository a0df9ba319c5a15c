"""Parses SEARCH/REPLACE blocks. Code fences are ignored, so that a block can contain them."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from scaffoldbench.tools.textfile import split_lines, with_plain_newlines

_OPENING = re.compile(r"([ \t]*)(<{4,}) ?SEARCH>?\s*")
_DIVIDER = re.compile(r"([ \t]*)(={4,})\s*")
_CLOSING = re.compile(r"([ \t]*)(>{4,}) ?REPLACE\s*")
_FENCE = re.compile(r"\s*(?:`{3,}|~{3,})([^`]*)")
_FORM = "the path, `<<<<<<< SEARCH`, the old lines, `=======`, the new lines, `>>>>>>> REPLACE`"


class EditBlock(NamedTuple):
    """One SEARCH/REPLACE block. If it could not be parsed, `malformed` is the error for the model."""

    path: str = ""
    search: str = ""
    replace: str = ""
    malformed: str | None = None

    def __str__(self) -> str:
        """The block as a model would write it, with markers whose length differs from any in its text."""
        runs = re.findall(r"^[ \t]*([<=>]{4,})", self.search + self.replace, re.MULTILINE)
        size = min(set(range(7, 8 + len(runs))) - set(map(len, runs)))
        return (
            f"{self.path}\n{'<' * size} SEARCH\n{self.search}{'=' * size}\n"
            f"{self.replace}{'>' * size} REPLACE\n"
        )


def parse_blocks(text: str) -> Iterator[EditBlock]:
    """Every block in `text`, malformed ones included. A block with no path uses the previous block's."""
    lines = split_lines(with_plain_newlines(text))
    path = ""
    done = index = 0
    while index < len(lines):
        if opening := _OPENING.fullmatch(lines[index]):
            path = _path_above(lines[done:index], path)
            end, closed = _end_of(lines, index + 1, len(opening[2]))
            body = [line.removeprefix(opening[1]) for line in lines[index + 1 : end]]
            yield _block(path, body, len(opening[2])) if closed else _missing_marker(path, ">>>>>>> REPLACE")
            done = index = end + closed
        elif _CLOSING.fullmatch(lines[index]):
            yield _missing_marker(path, "<<<<<<< SEARCH")
            done = index = index + 1
        else:
            index += 1


def _end_of(lines: Sequence[str], start: int, size: int) -> tuple[int, bool]:
    """Where a block's body ends, and whether it has a closing marker. One of length `size` is preferred."""
    other_size = None
    index = start
    while index < len(lines) and _size(_OPENING, lines[index]) != size:
        if closing := _size(_CLOSING, lines[index]):
            if closing == size:
                return index, True
            other_size = other_size or index
        index += 1
    if other_size:
        return other_size, True
    # The line before another block may be that block's path.
    return (max(start, index - 2) if index < len(lines) else index), False


def _block(path: str, body: Sequence[str], size: int) -> EditBlock:
    sizes = {i: _size(_DIVIDER, line) for i, line in enumerate(body) if line.startswith("=")}
    dividers = [i for i in sizes if sizes[i] == size] or [i for i in sizes if sizes[i]]
    if not dividers:
        return _missing_marker(path, "=======")
    if len(dividers) > 1:
        return EditBlock(
            path,
            malformed="This block has more than one line of `=`, so nothing was changed. If the text itself "
            f"holds such a line, make all three markers longer: `{'<' * (size + 3)} SEARCH`, and so on.",
        )
    if not path:
        return EditBlock(malformed="This block names no file. Put the path alone on the line above it.")
    return EditBlock(path, "".join(body[: dividers[0]]), "".join(body[dividers[0] + 1 :]))


def _missing_marker(path: str, marker: str) -> EditBlock:
    return EditBlock(
        path, malformed=f"This block has no `{marker}` line, so nothing was changed. Write {_FORM}."
    )


def _size(marker: re.Pattern[str], line: str) -> int:
    found = marker.fullmatch(line)
    return len(found[2]) if found else 0


def _path_above(lines: Sequence[str], previous: str) -> str:
    for line in reversed(lines):
        if fence := _FENCE.fullmatch(line):
            # A fence's label is a language, unless it looks like a path.
            line = fence[1].strip().rpartition(":")[2] if re.search(r"[./]", fence[1]) else ""
        if line.strip():
            return _path_in(line.strip()) or previous
    return previous


def _path_in(line: str) -> str | None:
    path = re.sub(
        r"^(?:#+ |[-*] |\d+\. )?[*`]*(?:(?:file|path)(?:name)?:[* `]*)?|[*`:]+$", "", line, flags=re.I
    )
    if re.fullmatch(r"[^`:]*[./][^\s`:.]+", path) or re.fullmatch(r"[\w-]+", line):
        return path
    # In a sentence, only text in backticks counts as a path.
    quoted = re.findall(r"`([^\s`]*[./]\w+)`", line)
    return next((name for name in quoted if "/" in name), None) if len(quoted) == 1 else None
