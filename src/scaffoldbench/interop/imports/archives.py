"""Unpacks zip and tar archives for import."""

import lzma
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from scaffoldbench.errors import InputError

MAX_UNPACKED_BYTES = 8 << 30

_ARCHIVE = re.compile(r"(.+?)\.(zip|tgz|tar(\.gz|\.xz|\.bz2)?)", re.IGNORECASE)


@contextmanager
def unpacked_path(path: Path) -> Iterator[Path]:
    """Yield the path itself or, for an archive, a temporary folder of the same name with its contents."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    archive = _ARCHIVE.fullmatch(path.name)
    if not archive or path.is_dir():
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="scaffoldbench-import-") as temporary:
        folder = Path(temporary, archive[1].strip(".") or "archive")
        folder.mkdir()
        try:
            (_unzip if archive[2].lower() == "zip" else _untar)(path, folder)
        except (
            tarfile.TarError,
            zipfile.BadZipFile,
            lzma.LZMAError,
            zlib.error,
            EOFError,
            RuntimeError,
        ) as error:
            raise InputError(
                f"{path}: cannot be unpacked ({error}). Unpack it, and name the folder."
            ) from error
        yield folder


def _unzip(path: Path, folder: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        _check_size(path, sum(member.file_size for member in archive.infolist()))
        archive.extractall(folder, [name for name in archive.namelist() if not _is_macos_metadata(name)])


def _untar(path: Path, folder: Path) -> None:
    with tarfile.open(path) as archive:
        size = 0
        for member in archive:
            _check_size(path, size := size + member.size)
            if not _is_macos_metadata(member.name):
                archive.extract(member, folder, filter="data")


def _is_macos_metadata(name: str) -> bool:
    """Whether this is an AppleDouble file, which macOS adds for each file with the same extension."""
    return Path(name).name.startswith("._")


def _check_size(path: Path, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{path} unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB. Unpack it, and name the folder."
        )
