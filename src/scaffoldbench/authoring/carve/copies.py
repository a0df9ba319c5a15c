"""Finding what would give a function's body away: copies, archives and compiled code."""

import re
import shlex
import tarfile
import zipfile
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from scaffoldbench.errors import InfraError
from scaffoldbench.sandbox.protocol import Sandbox
from scaffoldbench.task.carved.functions import Function
from scaffoldbench.task.fetch_source import unpack
from scaffoldbench.task.file_tree import MAX_TREE_BYTES

_MIN_LINE, _MIN_CHARACTERS = 20, 60
"""Less could be anywhere by chance."""
_SHARE = 0.8
_MANY = 3
"""A file that holds this many functions is a copy of the code, and does not just quote it."""
_COMPILED = (b"\x7fELF", b"!<arch>\n", b"\xcf\xfa\xed\xfe", b"MZ")
_SEARCH_SECONDS = 900
_MAX_OUTPUT = 64 << 20


@dataclass
class Copies:
    """What was found of a project's functions outside their own bodies."""

    omit: list[str] = field(default_factory=list)
    """Files to leave out of every task."""
    exposed: dict[Function, str] = field(default_factory=dict)
    """Functions that cannot be carved, each with a file that must stay and holds its body."""


class CopySearch:
    """Looks for the bodies of functions, whatever their indentation, also in comments and patches."""

    def __init__(self, functions: Collection[Function]) -> None:
        self._lines = {
            f: lines for f in functions if sum(map(len, lines := _telling(f.code))) >= _MIN_CHARACTERS
        }
        self._users: dict[bytes, list[Function]] = defaultdict(list)
        for function, lines in self._lines.items():
            for line in lines:
                self._users[line].append(function)
        self._names: dict[str, set[bytes]] = defaultdict(set)
        for function in functions:
            self._names[function.path].add(function.short_name.encode())

    def in_repository(self, files: Mapping[str, bytes], needed: Collection[str]) -> Copies:
        """`needed` are the files that the tests are or run."""
        copies = Copies()
        for path, content in files.items():
            if b"\0" in content[:8000] or path.endswith((".pyc", ".pyo")):
                copies.omit += [path] * any(self._gives_away(*each) for each in _with_members(path, content))
            elif len(found := self._held_by(path, content.split(b"\n"))) >= _MANY and path not in needed:
                copies.omit.append(path)
            else:
                copies.exposed |= dict.fromkeys(found, path)
        return copies

    def in_libraries(self, sandbox: Sandbox, libraries: str) -> dict[Function, str]:
        """`libraries` is a command that prints the folders to search."""
        sandbox.write(patterns := f"{sandbox.tmpdir}/lines", b"\n".join(self._users))
        script = f"""
            exec 2>/dev/null; export LC_ALL=C
            while IFS= read -r folder; do
                [[ ! -d $folder || $(realpath "$folder")/ = "$(pwd -P)"/* ]] ||
                    grep -rIHZF -f {shlex.quote(patterns)} -- "$folder"
            done < <({libraries})"""
        done = sandbox.run(script, timeout=_SEARCH_SECONDS, max_output=_MAX_OUTPUT)
        if done.timed_out:
            raise InfraError(f"Searching the installed libraries for copies took over {_SEARCH_SECONDS} s.")
        by_file = defaultdict(list)
        for path, _, line in (found.partition(b"\0") for found in done.output.split(b"\n")):
            by_file[path.decode(errors="replace")].append(line)
        return {function: path for path, lines in by_file.items() for function in self._held_by(path, lines)}

    def _held_by(self, path: str, lines: Iterable[bytes]) -> list[Function]:
        present = Counter(map(_bare, lines))
        suspects = {function for line in present for function in self._users.get(line, ())}
        found = []
        for function in sorted(suspects):
            own = Counter(map(_bare, function.code if function.path == path else ()))
            telling = self._lines[function]
            if sum(present[line] > own[line] for line in telling) >= _SHARE * len(telling):
                found.append(function)
        return found

    def _gives_away(self, path: str, content: bytes) -> bool:
        if path.endswith((".pyc", ".pyo")):
            return True
        if content.startswith(_COMPILED):
            words = set(re.findall(rb"[A-Za-z_]\w+", content))
            return any(
                len(names & words) >= _SHARE * max(len(names), _MANY) for names in self._names.values()
            )
        return bool(self._held_by("", content.split(b"\n")))


def _with_members(path: str, content: bytes) -> Iterator[tuple[str, bytes]]:
    """A file, and then those inside it if it is an archive."""
    yield path, content
    total = 0
    with suppress(
        tarfile.TarError, zipfile.BadZipFile, OSError, EOFError, KeyError, RuntimeError, ValueError
    ):
        for entry in unpack(content):
            yield entry.name, entry.content
            if (total := total + len(entry.content)) > MAX_TREE_BYTES:
                return


def _telling(lines: Iterable[bytes]) -> set[bytes]:
    return {line for line in map(_bare, lines) if len(line) >= _MIN_LINE and b"\0" not in line}


def _bare(line: bytes) -> bytes:
    return line.lstrip(b"+->#/*. \t").rstrip()
