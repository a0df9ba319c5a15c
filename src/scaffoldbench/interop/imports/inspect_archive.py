"""Reads the members of an Inspect `.eval` file, which is a zip archive of JSON files."""

import copy
import zipfile
import zlib
from pathlib import Path
from typing import Any

from scaffoldbench.errors import InputError
from scaffoldbench.interop.imports.rows import parse_document

MAX_MEMBER_BYTES = 256 << 20

HEADERS = ("header.json", "_journal/start.json")
"""An evaluation that never finished has only the second."""

_ZSTD = 93


def is_inspect_archive(archive: zipfile.ZipFile) -> bool:
    names = archive.namelist()
    has_samples = any(name.startswith("samples/") and "_epoch_" in name for name in names)
    return HEADERS[1] in names or (
        HEADERS[0] in names and (has_samples or "summaries.json" in names or len(names) == 1)
    )


def read_member(archive: zipfile.ZipFile, name: str, path: Path) -> Any:
    member = archive.getinfo(name)
    if member.file_size > MAX_MEMBER_BYTES:
        raise InputError(
            f"{path}: {name} is larger than the limit of {MAX_MEMBER_BYTES >> 20} MiB. "
            "Give its results as a table."
        )
    try:
        data = _read_zstd(archive, member) if member.compress_type == _ZSTD else archive.read(member)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
        raise InputError(f"{path}: {name} cannot be unpacked ({error}). Copy the log again.") from error
    return parse_document(data.decode(errors="replace"), path / name)


def _read_zstd(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    """`zipfile` has zstd only from Python 3.14, and stops after one frame where Inspect may write several."""
    import pyarrow

    stored = copy.copy(member)
    stored.compress_type, stored.file_size = zipfile.ZIP_STORED, member.compress_size
    del stored.CRC  # which is of the unpacked bytes
    packed = pyarrow.BufferReader(archive.read(stored))
    data: bytes = pyarrow.CompressedInputStream(packed, "zstd").read(member.file_size)
    if zlib.crc32(data) != member.CRC:
        raise zipfile.BadZipFile("its checksum is wrong")
    return data
