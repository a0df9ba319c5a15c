"""The cache's notes on which images were used, when and by which task, for `clean --images`."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from scaffoldbench.files import cache_dir, content_hash
from scaffoldbench.record.base import Record


class ImageUse(Record):
    """One fact about an image. Its file's time is when that was last noted."""

    image: str
    task: str = ""
    below: tuple[str, ...] = ()
    """The images that it was built on, the base first."""
    pulled_as: str = ""
    """Its name, if scaffoldbench pulled it. Any other image from a registry is the user's own."""


def note_use(use: ImageUse) -> None:
    with suppress(OSError):  # a full or read-only cache must not stop a run for this
        _file(use).write_text(use.model_dump_json())


def forget(use: ImageUse) -> None:
    _file(use).unlink(missing_ok=True)


def noted_uses() -> Iterator[tuple[ImageUse, float]]:
    for path in cache_dir("uses").iterdir():
        with suppress(OSError, ValueError):  # it is being written or removed
            yield ImageUse.model_validate_json(path.read_bytes()), path.stat().st_mtime


def _file(use: ImageUse) -> Path:
    return cache_dir("uses") / content_hash(use.model_dump_json())
