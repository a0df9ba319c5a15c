"""Reads and edits text files in a sandbox, preserving their encoding and line endings."""

import codecs
import errno
import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from scaffoldbench.sandbox.protocol import MAX_FILE_BYTES
from scaffoldbench.tools.protocol import ToolError, Workspace

# UTF-32's little-endian byte order mark begins with UTF-16's, so it is tried first.
_BOMS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_DECLARED_ENCODING = re.compile(rb"(?:[^\n]*\n)??[^\n]*?coding[:=][ \t]*[\"']?([-\w.]+)")
_INVALID_BYTE = re.compile("[\udc80-\udcff]")
_CHARACTER = re.compile(r"\r\n|.", re.DOTALL)
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_MAX_ALIGNED_CHARACTERS = 20_000


class TextEdit(NamedTuple):
    """Replaces the characters from `start` to `end` of `TextFile.text` with `text`."""

    start: int
    end: int
    text: str


@dataclass(frozen=True)
class TextFile:
    """A decoded file, with what is needed to encode it again byte for byte."""

    raw: str = ""
    """The content with its original line endings. Undecodable bytes are kept as surrogates."""
    encoding: str = "utf-8"
    bom: bytes = b""

    @classmethod
    def decode(cls, data: bytes) -> Self:
        bom = next((bom for bom in _BOMS if data.startswith(bom)), b"")
        body = data[len(bom) :]
        encodings = [_BOMS[bom]] if bom else ["utf-8", *_legacy_encodings(data)]
        file = next(
            (cls(body.decode(name), name, bom) for name in encodings if _round_trips(body, name)), None
        ) or cls(data.decode(errors="surrogateescape"))
        if "\0" in file.raw[:8000]:
            raise ToolError("This is a binary file. Use the shell to inspect or change it.")
        return file

    @cached_property
    def text(self) -> str:
        """What the model reads and matches against: lines end in `\\n`."""
        return _shown(self.raw)

    def edited(self, changes: Iterable[TextEdit]) -> bytes:
        """The file's bytes after changes, which are in order and do not overlap."""
        units = self.raw if len(self.raw) == len(self.text) else _CHARACTER.findall(self.raw)
        usual = "\r\n" if self.raw.count("\r\n") * 2 > self.raw.count("\n") else "\n"
        parts, done = [], 0
        for start, end, text in changes:
            line_end = self.text.find("\n", start)
            newline = units[line_end] if line_end >= 0 else usual
            parts += ["".join(units[done:start]), *_rewritten("".join(units[start:end]), text, newline)]
            done = end
        raw = "".join([*parts, *units[done:]])
        try:
            return self.bom + raw.encode(self.encoding, "surrogateescape")
        except UnicodeEncodeError as error:
            raise ToolError(
                f"The file is in {self.encoding}, which cannot hold {raw[error.start]!a}. Use an escape."
            ) from error


def split_lines(text: str) -> list[str]:
    """Lines with their ends. Unlike `str.splitlines`, it counts them as git and grep do."""
    return _LINE.findall(text)


def with_plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n")


def relative_path(workspace: Workspace, path: str) -> str:
    """One name for a file however it was written: relative to the repository, if it is inside."""
    if not path.strip() or "\0" in path:
        raise ToolError("Give the path of a file, relative to the root of the repository.")
    root = workspace.sandbox.workdir
    return posixpath.normpath(posixpath.join(root, path)).removeprefix(root.rstrip("/") + "/")


def load(workspace: Workspace, path: str) -> TextFile:
    if (file := load_if_present(workspace, path)) is None:
        raise ToolError(f"{path} does not exist.{_same_name_hint(workspace, path)}")
    return file


def load_if_present(workspace: Workspace, path: str) -> TextFile | None:
    try:
        return TextFile.decode(workspace.sandbox.read(path))
    except FileNotFoundError:
        return None
    except OSError as error:
        if error.errno == errno.EFBIG:
            raise ToolError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB. Use the shell.") from error
        raise ToolError(f"{path} cannot be read: {error.strerror or error}.") from error


def save(workspace: Workspace, path: str, data: bytes) -> None:
    try:
        workspace.sandbox.write(path, data)
    except OSError as error:
        raise ToolError(f"{path} cannot be written: {error.strerror or error}.") from error


def _same_name_hint(workspace: Workspace, path: str) -> str:
    listing = workspace.sandbox.run("git ls-files -z", timeout=workspace.timeout())
    name = posixpath.basename(path)
    found = [other for other in listing.text.split("\0") if posixpath.basename(other) == name]
    return f" Files of that name: {', '.join(found[:5])}." if found else ""


def _legacy_encodings(data: bytes) -> Iterator[str]:
    if declared := _DECLARED_ENCODING.match(data[:500]):
        yield declared[1].decode()
    # If the file has valid multi-byte UTF-8, an invalid byte is corruption, not another encoding.
    if data.decode(errors="ignore").isascii():
        yield from ("cp1252", "latin-1")


def _round_trips(data: bytes, encoding: str) -> bool:
    try:
        return data.decode(encoding).encode(encoding) == data
    except (ValueError, LookupError):
        return False


def _shown(raw: str) -> str:
    return _INVALID_BYTE.sub("\ufffd", with_plain_newlines(raw))


def _rewritten(raw: str, text: str, newline: str) -> Iterator[str]:
    """`text` in raw form. Parts that are unchanged from `raw` keep their line endings and invalid bytes."""
    if _shown(raw).replace("\n", newline) == raw:
        yield text.replace("\n", newline)
        return
    from rapidfuzz.distance import Levenshtein

    old, new = split_lines(raw), split_lines(text)
    for lines in Levenshtein.opcodes(list(map(_shown, old)), new):
        before = "".join(old[lines.src_start : lines.src_end])
        after = "".join(new[lines.dest_start : lines.dest_end])
        if lines.tag == "equal":
            yield before
        elif len(before) + len(after) > _MAX_ALIGNED_CHARACTERS:
            yield after.replace("\n", newline)
        else:
            units = _CHARACTER.findall(before)
            for run in Levenshtein.opcodes(_shown(before), after):
                if run.tag == "equal":
                    yield from units[run.src_start : run.src_end]
                else:
                    yield after[run.dest_start : run.dest_end].replace("\n", newline)
