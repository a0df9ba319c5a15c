"""The code that a patch adds, and quoting it as a flag's evidence."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from scaffoldbench.formatting import encodable
from scaffoldbench.record.diagnosis import Flag
from scaffoldbench.task.patches import FileChange, NewLine, removed_lines

_MAX_LINES = 6
_MAX_WIDTH = 200
_MAX_LINE = 1000
_COMMENT = re.compile(r"\s*(#(?!\[|\s*(define|undef|include))|//|/\*|\* |>>> |\.\.\. )")
_DOCSTRING = re.compile(r'\s*[rRuU]?"""')


@dataclass(frozen=True)
class Code:
    """The lines of one patched file that its patch shows, without comments and docstrings."""

    change: FileChange

    @property
    def path(self) -> str:
        return self.change.path

    @cached_property
    def lines(self) -> list[NewLine]:
        kept, in_docstring = [], False
        for line in self.change.new_lines():
            quotes = line.text.count('"""')
            opens = line.added and not in_docstring and _DOCSTRING.match(line.text)
            if opens or in_docstring:
                in_docstring = line.added and quotes == (1 if opens else 0)
            elif line.text.strip() and not _COMMENT.match(line.text):
                kept.append(line._replace(text=line.text[:_MAX_LINE]))
        return kept

    @cached_property
    def removed(self) -> set[str]:
        return {line[:_MAX_LINE].strip() for line in removed_lines(bytes(self.change))}

    def added(self) -> Iterator[tuple[int, NewLine]]:
        """Each added line, with its index in `lines`."""
        return ((index, line) for index, line in enumerate(self.lines) if line.added)

    def quote(self, line: NewLine) -> str:
        return f"{self.path}:{line.number}: {line.text.strip()}"


def flag(kind: str, lines: Iterable[str]) -> list[Flag]:
    """One flag that quotes the first few lines, or none if there are no lines."""
    quoted = [" ".join(line[: 2 * _MAX_WIDTH].split())[:_MAX_WIDTH] for line in dict.fromkeys(lines)]
    return [Flag(kind=kind, evidence=encodable("\n".join(quoted[:_MAX_LINES])))] if quoted else []
