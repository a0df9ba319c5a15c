"""Reading text in any common encoding, writing files atomically, and hashing content."""

import codecs
import gzip
import hashlib
import json
import os
import re
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scaffoldbench.bounds import MAX_DATA_DEPTH, check_syntax, check_value
from scaffoldbench.errors import InputError

MAX_INPUT_BYTES = 2 << 30

_JSON_STRING = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?')

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_bytes(path: Path, *, limit: int = MAX_INPUT_BYTES) -> bytes:
    """The content of a user's file, unpacked if it is gzipped."""
    too_large = InputError(f"{path}: larger than the limit of {limit >> 20:,} MiB. Split it, or trim it.")
    try:
        if path.stat().st_size > limit:
            raise too_large
        data = path.read_bytes()
        if data.startswith(b"\x1f\x8b"):
            with gzip.open(path) as packed:
                data = packed.read(limit + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: damaged gzip data ({error}). Copy or download it again.") from error
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    if len(data) > limit:
        raise too_large
    return data


def read_text(path: Path, *, limit: int = MAX_INPUT_BYTES) -> str:
    """A user's text file with `\\n` line ends, whatever its encoding, byte order mark and line ends were."""
    data = read_bytes(path, limit=limit)
    try:
        text = _decode(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not text in a known encoding. Save it as UTF-8.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _decode(data: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return data.decode(encoding)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        # Beside valid multi-byte text, a stray byte is damage rather than a sign of a Windows editor.
        if not data.decode("utf-8", "ignore").isascii():
            raise
        return data.decode("cp1252")


def read_json_lines(path: Path) -> Iterator[tuple[int, Any]]:
    """Each value of a JSONL file with its line number. Blank lines are skipped."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            yield number, parse_json(line, path, first_line=number)


def parse_json(text: str, path: Path | str, *, first_line: int = 1) -> Any:
    try:
        value = json.loads(text)
        check_value(value, path, MAX_DATA_DEPTH)
    except json.JSONDecodeError as error:
        place = f"{path}, line {first_line + error.lineno - 1}, column {error.colno}"
        raise InputError(f"{place}: not valid JSON ({error.msg}). Correct or remove it.") from error
    except (InputError, RecursionError, ValueError):  # past a limit of ours or of Python's: find the line
        check_json(text, path, first_line=first_line)
        raise
    return value


def check_json(text: str, path: Path | str, *, first_line: int = 1) -> None:
    """Refuse JSON that is past a limit, without parsing it."""
    check_syntax(_JSON_STRING.sub("", text), path, MAX_DATA_DEPTH, first_line=first_line)


def write_atomically(path: Path, data: bytes) -> None:
    """Readers see the old content or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def content_hash(*parts: object) -> str:
    """A short, stable key for bytes and JSON values."""
    digest = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode()
        digest.update(len(data).to_bytes(8) + data)
    return digest.hexdigest()[:16]


def expand_home(path: str) -> str:
    """Unlike `Path.expanduser`, which raises, this leaves a `~name` that is no user's as it is."""
    return os.path.expanduser(path)  # noqa: PTH111


def cache_dir(kind: str) -> Path:
    """A folder for things that can be made again. `SCAFFOLDBENCH_CACHE` moves it."""
    folder = _cache_root() / kind
    if not folder.is_dir():
        folder.mkdir(parents=True, exist_ok=True)
        if kind:
            folder.with_name(f".made-{kind}").touch()
    return folder


def own_cache_dir(kind: str) -> Path | None:
    """That folder, if it exists and is surely ours. `SCAFFOLDBENCH_CACHE` may hold a user's namesake."""
    folder = _cache_root() / kind
    is_ours = not os.environ.get("SCAFFOLDBENCH_CACHE") or folder.with_name(f".made-{kind}").exists()
    return folder if is_ours and folder.is_dir() else None


def _cache_root() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("SCAFFOLDBENCH_CACHE") or user_cache_path("scaffoldbench"))
