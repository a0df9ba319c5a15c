"""Noticing that the machine's disk is full, which must stop the run before it costs an agent its trial."""

import errno
import os

from scaffoldbench.errors import FatalInfraError

_FULL_BYTES = 1 << 20
# A write that failed may have been cleaned up since, which leaves some room again.
_NEARLY_FULL_BYTES = 256 << 20


def free_bytes(folder: str | os.PathLike[str]) -> int:
    """What can still be written there. With no inode left, that is nothing."""
    status = os.statvfs(folder)
    return 0 if status.f_files and not status.f_favail else status.f_bavail * status.f_frsize


def reports_full_disk(output: bytes) -> bool:
    return any(os.strerror(number).encode() in output for number in (errno.ENOSPC, errno.EDQUOT))


def require_space(free: int | None, *, write_failed: bool = False) -> None:
    if free is not None and free < (_NEARLY_FULL_BYTES if write_failed else _FULL_BYTES):
        raise FatalInfraError(
            f"The disk that sandboxes write to is full ({free >> 20} MiB free). Make room in Docker's data "
            "folder or, for local sandboxes, in the cache, which SCAFFOLDBENCH_CACHE moves."
        )
