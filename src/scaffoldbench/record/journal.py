"""Append-only files of JSON lines. The worst that a crash can leave is an incomplete last line."""

import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from scaffoldbench.bounds import MAX_DIGITS, too_many_digits
from scaffoldbench.errors import FatalInfraError, InputError
from scaffoldbench.files import check_json

T = TypeVar("T")

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
_HUGE_NUMBER = re.compile(rb":\s*+-?(?:\d{%d}|[\d.]++[eE]\+?[1-9]\d\d|Infinity)" % (MAX_DIGITS + 1))


class Journal:
    """Appends whole lines, from any thread."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("a+b", buffering=0)
            self._repair_last_line()
        except OSError as error:
            raise unwritable(path, error) from error

    def append(self, *records: BaseModel, sync: bool = True) -> None:
        """Write a line for each record, all in one write."""
        line = b"".join(record.model_dump_json().encode() + b"\n" for record in records)
        with self._lock:
            size = self._file.seek(0, os.SEEK_END)
            try:
                while line:
                    line = line[self._file.write(line) :]
                if sync:
                    os.fsync(self._file.fileno())
            except OSError as error:
                with suppress(OSError):
                    self._file.truncate(size)
                raise unwritable(self.path, error) from error

    def close(self) -> None:
        with self._lock:
            self._file.close()

    def _repair_last_line(self) -> None:
        size = self._file.seek(0, os.SEEK_END)
        if not size or os.pread(self._file.fileno(), 1, size - 1) == b"\n":
            return
        data = self.path.read_bytes()
        tail = data.rpartition(b"\n")[2]
        if _is_incomplete(tail):
            self._file.truncate(len(data) - len(tail))
        elif tail:
            self._file.write(b"\n")


def read_journal(path: Path, parse: Callable[[bytes], T], *, bounded: bool = False) -> list[T]:
    """Every whole line. Damage anywhere but at the very end is an error, since a crash cannot explain it.

    `bounded` refuses huge numbers, in a journal whose numbers are all ours and none a model's.
    """
    try:
        lines = path.read_bytes().removeprefix(b"\xef\xbb\xbf").split(b"\n")
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    if _is_incomplete(lines[-1]):
        lines.pop()
    records = []
    for number, line in enumerate(lines, 1):
        if bounded and _HUGE_NUMBER.search(line) and _HUGE_NUMBER.search(_STRING.sub(b"", line)):
            raise too_many_digits(f"{path}, line {number}")
        if line.strip():
            try:
                records.append(parse(line))
            except ValidationError as error:
                check_json(line.decode(errors="replace"), path, first_line=number)
                problem = error.errors()[0]
                cause = " ".join([*map(str, problem["loc"]), problem["msg"]])
                raise InputError(
                    f"{path}, line {number}: damaged ({cause}). Restore or delete it."
                ) from error
    return records


def unwritable(path: Path, error: OSError) -> FatalInfraError:
    return FatalInfraError(f"{path} cannot be written ({error.strerror}). Fix that, then resume the run.")


def _is_incomplete(tail: bytes) -> bool:
    """An editor may drop the final newline from a whole line; a crash drops more."""
    try:
        from_json(tail)
    except ValueError:
        return bool(tail)
    return False
