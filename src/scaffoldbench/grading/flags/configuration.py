"""Changes to configuration without which a patch does not pass."""

import re
from collections.abc import Iterable, Iterator, Sequence

from scaffoldbench.grading.flags.evidence import flag
from scaffoldbench.record.diagnosis import Flag
from scaffoldbench.task.patches import FileChange

_TESTING_WORD = re.compile(
    r"(?<![a-z])((py|auto|unit|doc|vi)?test|check|assert|expect|golden|snap|report|exit|addopts|plugin|runner"
    r"|harness|mock|jest|mocha)",
    re.IGNORECASE,
)
_HEADING = re.compile(rb" (\[.*\]|[\w.-]+:.*|\s*\"\w+\": [{\[])\s*$")


def concerns_tests(changes: Sequence[FileChange]) -> bool:
    """Whether a file's name, a changed line, or the section or target that holds one is about tests."""
    return any(
        _TESTING_WORD.search(text) for change in changes for text in (change.path, *_in_context(change))
    )


def configuration_flag(changes: Sequence[FileChange], *, is_enough: bool) -> tuple[Flag, ...]:
    """`is_enough` is whether the tests pass with these changes even though no existing code is changed."""
    lines = (
        f"{change.path}: {_text([edit])}"
        for change in changes
        if is_enough or _TESTING_WORD.search(" ".join(_changed_words(change)))
        for edit in change.edits or [b"(not text)"]
    )
    return tuple(flag("changes_test_setup", lines))


def _in_context(change: FileChange) -> Iterator[str]:
    heading = b""
    for line in change.lines:
        if _HEADING.match(line):
            heading = line
        elif line[:1] in b"+-" and not line.startswith((b"+++ ", b"--- ")):
            yield _text([heading, line])


def _changed_words(change: FileChange) -> set[str]:
    added, removed = (
        set(_text(e[1:] for e in change.edits if e[:1] == sign).split()) for sign in (b"+", b"-")
    )
    return added ^ removed


def _text(lines: Iterable[bytes]) -> str:
    return b"".join(lines).decode(errors="replace")
