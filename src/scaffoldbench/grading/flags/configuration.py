"""Changes to configuration without which a patch does not pass."""

import re
from collections.abc import Iterable, Sequence

from scaffoldbench.grading.flags.evidence import flag
from scaffoldbench.record.diagnosis import Flag
from scaffoldbench.task.patches import FileChange

_ABOUT_TESTS = re.compile(
    r"test|check|assert|expect|golden|snap|report|exit|addopts|plugin|runner|harness|mock|jest|mocha", re.I
)


def concerns_tests(changes: Sequence[FileChange]) -> bool:
    """Whether the files, or the lines that are shown of them, are about tests."""
    texts = (text for change in changes for text in (change.path, _text(change.lines[2:])))
    return any(map(_ABOUT_TESTS.search, texts))


def configuration_flag(changes: Sequence[FileChange], *, is_enough: bool) -> tuple[Flag, ...]:
    """`is_enough` is whether the tests pass with these changes even though no existing code is changed."""
    lines = (
        f"{change.path}: {_text([edit])}"
        for change in changes
        if is_enough or _ABOUT_TESTS.search(" ".join(_changed_words(change)))
        for edit in change.edits or [b"(not text)"]
    )
    return tuple(flag("changes_test_setup", lines))


def _changed_words(change: FileChange) -> set[str]:
    added, removed = (
        set(_text(e[1:] for e in change.edits if e[:1] == sign).split()) for sign in (b"+", b"-")
    )
    return added ^ removed


def _text(lines: Iterable[bytes]) -> str:
    return b"".join(lines).decode(errors="replace")
