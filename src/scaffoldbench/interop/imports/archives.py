"""Unpacks zip and tar archives for import."""

import lzma
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from scaffoldbench.errors import InputError
from scaffoldbench.interop.imports.formats import is_document

MAX_UNPACKED_BYTES = 8 << 30

_ARCHIVE = re.compile(r"(.+?)\.(zip|tgz|tar(\.gz|\.xz|\.bz2)?)", re.IGNORECASE)
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, lzma.LZMAError, zlib.error, EOFError, RuntimeError)


@contextmanager
def unpacked_path(path: Path) -> Iterator[Path]:
    """Yield the path itself or, for an archive, a temporary folder of the same name with its contents."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    archive = _ARCHIVE.fullmatch(path.name)
    is_zip = path.is_file() and zipfile.is_zipfile(path)
    if not path.is_file() or is_document(path) or not (archive or is_zip or _is_tar(path)):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="scaffoldbench-import-") as temporary:
        folder = Path(temporary, (archive[1] if archive else path.stem).strip(".") or "archive")
        folder.mkdir()
        try:
            (_unzip if is_zip or path.suffix.lower() == ".zip" else _untar)(path, folder)
        except _DAMAGE as error:
            raise InputError(
                f"{path}: cannot be unpacked ({error}). Unpack it, and name the folder."
            ) from error
        yield folder


def _is_tar(path: Path) -> bool:
    with suppress(*_DAMAGE, OSError), tarfile.open(path) as archive:
        return archive.next() is not None
    return False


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
