"""Writing git's ignore rules, which decide the new files that belong to a patch."""

import posixpath
import re
from collections.abc import Iterable, Iterator

CACHES = b"__pycache__/\n*.py[co]\n.pytest_cache/\n.mypy_cache/\n.ruff_cache/\n.hypothesis/\n.tox/\n"
"""Running tests leaves these behind, and many sources have no ignore file that names them."""


def as_one_file(listing: bytes) -> bytes:
    """Ignore files, given as path and content, as one file at the top. Deeper rules come last."""
    fields = listing.split(b"\0")
    files = [
        (b"" if path == b".git/info/exclude" else posixpath.dirname(path), content)
        for path, content in zip(fields[::2], fields[1::2], strict=False)
    ]
    files.sort(key=lambda file: len(file[0]))
    return b"".join(rule + b"\n" for folder, content in files for rule in _rules_from_top(folder, content))


def _rules_from_top(folder: bytes, content: bytes) -> Iterator[bytes]:
    for rule in content.removeprefix(b"\xef\xbb\xbf").splitlines():
        if not rule.strip() or rule.startswith(b"#"):
            continue
        if not folder:
            yield rule
            continue
        negation = b"!" if rule.startswith(b"!") else b""
        pattern = rule.removeprefix(negation)
        anywhere = b"" if b"/" in pattern.rstrip(b"/ ") else b"**/"
        yield negation + _literally(folder) + b"/" + anywhere + pattern.removeprefix(b"/")


def caches_and(paths: Iterable[bytes]) -> bytes:
    return CACHES + b"".join(_literally(path) + b"\n" for path in paths)


def _literally(path: bytes) -> bytes:
    return b"/" + re.sub(rb"[\\*?[ ]", rb"\\\g<0>", path).replace(b"\n", b"?")
