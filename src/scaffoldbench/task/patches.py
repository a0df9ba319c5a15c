"""Splitting a patch by file and reading its headers, without changing a byte of it."""

import codecs
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from scaffoldbench.bounds import MAX_DIGITS

_NAME = rb'"(?:[^"\\]|\\.)*"'
_NUMBER = rb"0*(\d{1,%d})(?!\d)" % MAX_DIGITS  # with a longer one, the line is no hunk's header
_HUNK = re.compile(rb"@@ -%s(?:,%s)? \+\d+(?:,%s)? @@" % (_NUMBER, _NUMBER, _NUMBER))
_NEW_START = re.compile(rb"@@ -\S+ \+%s" % _NUMBER)
_MOVE = re.compile(rb"(?:rename|copy) (?:from|to|old|new) (.+)")
_TIMESTAMP = re.compile(rb"\t.*| \d{4}-\d\d-\d\d \d\d:\d\d.*")


class NewLine(NamedTuple):
    """A line of a patched file that its patch shows."""

    number: int
    text: str
    added: bool


@dataclass
class FileChange:
    """The part of a patch that changes one file."""

    lines: list[bytes] = field(default_factory=list)
    paths: set[str] = field(default_factory=set)
    """Two for a rename or a copy."""
    edits: list[bytes] = field(default_factory=list)
    """The lines that it adds and removes, each with its sign."""
    is_new: bool = False
    old_path: str | None = None
    """The name on its `---` line, unless the file is new."""
    hunks: list[tuple[int, int]] = field(default_factory=list)
    """For each hunk, its first line in the old file and how many old lines it covers."""

    def __bytes__(self) -> bytes:
        return b"".join(self.lines)

    @property
    def path(self) -> str:
        """Its name after the change. Empty for text that is no part of a diff."""
        return max(self.paths - {self.old_path} or self.paths, default="")

    def new_lines(self) -> list[NewLine]:
        """The added lines and their context."""
        lines, number = [], None
        for line in self.lines:
            if start := _NEW_START.match(line):
                number = int(start[1])
            elif number is not None and line[:1] in b"+ \r\n":
                lines.append(NewLine(number, _text(line), line.startswith(b"+")))
                number += 1
        return lines


def changed_paths(patch: bytes) -> list[str]:
    """Every path that a patch adds, changes, renames or deletes."""
    return sorted({path for change in split_patch(patch) for path in change.paths})


def joined(changes: Iterable[FileChange]) -> bytes:
    """The changes as one patch. One that ended its own patch may lack its last newline."""
    return b"".join(part if part.endswith(b"\n") else part + b"\n" for part in map(bytes, changes))


def added_lines(patch: bytes) -> list[str]:
    return [_text(edit) for change in split_patch(patch) for edit in change.edits if edit.startswith(b"+")]


def removed_lines(patch: bytes) -> list[str]:
    return [_text(edit) for change in split_patch(patch) for edit in change.edits if edit.startswith(b"-")]


def same_edits(one: bytes, other: bytes) -> bool:
    """Whether two patches make the same changes at the same places, whatever their headers and context."""

    def edits(patch: bytes) -> dict[str, object]:
        changes = (change for change in split_patch(patch) if change.edits)
        return {c.path: (c.edits, [line.number for line in c.new_lines() if line.added]) for c in changes}

    return bool(ours := edits(one)) and ours == edits(other) and changed_paths(one) == changed_paths(other)


def split_lines(content: bytes) -> list[bytes]:
    """As git and tree-sitter count them: only a line feed ends one."""
    return re.findall(rb"[^\n]*\n|[^\n]+", content)


def split_patch(patch: bytes) -> list[FileChange]:
    """A git or unified diff, file by file. Joined again, the parts are the patch."""
    changes = [FileChange()]
    old = new = 0
    named = False
    for line in split_lines(patch):
        sign = line[:1]
        # Inside a hunk, `--- x` is a removed line and no header.
        if (old > 0 or new > 0) and sign in b" -+\r\n":
            old -= sign != b"+"
            new -= sign != b"-"
            if sign in b"-+":
                changes[-1].edits.append(line)
        elif hunk := _HUNK.match(line):
            start, old, new = (int(number or 1) for number in hunk.groups())
            changes[-1].hunks.append((start, old))
        elif sign != b"\\":
            old = new = 0
            if line.startswith(b"diff ") or (named and line.startswith(b"--- ")):
                changes.append(FileChange())
                named = False
            named |= line.startswith(b"+++ ")
            _read_header(line.rstrip(b"\r\n"), changes[-1])
        changes[-1].lines.append(line)
    return [change for change in changes if change.lines]


def _text(line: bytes) -> str:
    return line[1:].rstrip(b"\r\n").decode(errors="replace")


def _read_header(line: bytes, change: FileChange) -> None:
    if line.startswith(b"diff --git "):
        change.paths.update(_unprefixed(name) for name in _same_name(line.removeprefix(b"diff --git ")))
    elif line.startswith((b"--- ", b"+++ ", b"*** ")):
        name = _TIMESTAMP.sub(b"", line[4:])
        if name != b"/dev/null":
            change.paths.add(_unprefixed(name))
            if line.startswith(b"---"):
                change.old_path = _unprefixed(name)
        elif line.startswith(b"---"):
            change.is_new = True
    elif moved := _MOVE.fullmatch(line):
        change.paths.add(_unquoted(moved[1]))
    elif line.startswith(b"new file mode"):
        change.is_new = True


def _same_name(names: bytes) -> list[bytes]:
    """The name in `a/NAME b/NAME`. Two that differ cannot be told apart here, and have lines of their own."""
    first, second = names[: len(names) // 2], names[len(names) // 2 + 1 :]
    return [first] if first.partition(b"/")[2] == second.partition(b"/")[2] else []


def _unprefixed(name: bytes) -> str:
    return posixpath.normpath(_unquoted(name).split("/", 1)[-1])


def _unquoted(name: bytes) -> str:
    if re.fullmatch(_NAME, name):
        name = re.sub(rb'\\([0-3][0-7]{2}|[abfnrtv"\\])', _unescaped, name[1:-1])
    return name.decode(errors="replace")


def _unescaped(escape: re.Match[bytes]) -> bytes:
    return codecs.decode(escape[0], "unicode_escape").encode("latin-1")
