"""Reading what a patch touches."""

import re

_FILE_HEADER = re.compile(rb"^diff --git a/(.+) b/(.+)$", re.MULTILINE)


def changed_paths(patch: bytes) -> list[str]:
    """Every path that a git patch adds, changes, renames or deletes."""
    return sorted({path.decode(errors="replace") for pair in _FILE_HEADER.findall(patch) for path in pair})
