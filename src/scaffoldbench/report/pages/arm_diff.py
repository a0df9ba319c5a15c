"""What changed between two arms' stored settings, with texts as line diffs."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any, Literal, NamedTuple

from scaffoldbench.record.differences import changed_values
from scaffoldbench.record.manifest import ArmInfo

_GROUPS = {
    "Model": ("model", "model_source", "context_window"),
    "Prompts": ("scaffold.system", "scaffold.task"),
    "Tools": ("scaffold.tools",),
    "Scaffold": ("scaffold",),
    "Compaction": ("compaction",),
    "Limits": ("limits",),
    "Versions of the engine's parts": ("behaviour",),
    "Other settings": (),
}
_LONGEST_INLINE = 60
_CONTEXT_LINES = 2
_MAX_MATCHED_PAIRS = 2000 * 2000
"""Matching takes at least quadratic time, so larger texts are shown as replaced whole."""
_ALIKE_RATIO = 0.5


class Line(NamedTuple):
    """A line of a diff. Every second piece is words that changed."""

    kind: Literal["same", "minus", "plus", "gap"]
    pieces: Sequence[str]


@dataclass(frozen=True)
class Change:
    """One setting that differs. It has either two short values or a diff."""

    key: str
    kind: Literal["added", "removed", "changed"]
    values: tuple[str, str] | None
    lines: list[Line]


def settings_of(arm: ArmInfo) -> dict[str, Any]:
    return {"model": arm.model, **arm.content}


def arm_changes(old: ArmInfo, new: ArmInfo) -> dict[str, list[Change]]:
    """By group. If either arm was imported without its settings, only the models are compared."""
    sides = [settings_of(arm) if old.content and new.content else {"model": arm.model} for arm in (old, new)]
    groups: dict[str, list[Change]] = {group: [] for group in _GROUPS}
    for key, was, now in changed_values(sides[0], sides[1]):
        group, name = _place(key)
        groups[group].append(_change(name, was, now))
    return {group: changes for group, changes in groups.items() if changes}


def line_diff(old: str, new: str) -> list[Line]:
    """Long stretches that are the same are left out."""
    before, after = old.splitlines(), new.splitlines()
    if before == after:  # only the line ends differ
        before, after = ([repr(line)[1:-1] for line in text.splitlines(True)] for text in (old, new))
    lines: list[Line] = []
    for is_same, removed, added in _blocks(before, after):
        if not is_same:
            lines += _replaced(removed, added)
            continue
        same = [Line("same", [line]) for line in removed]
        if (hidden := len(same) - 2 * _CONTEXT_LINES) > 1:
            same[_CONTEXT_LINES:-_CONTEXT_LINES] = [Line("gap", [f"{hidden:,} lines are the same"])]
        lines += same
    return lines


def _place(key: str) -> tuple[str, str]:
    """Its group, and its name within that."""
    for group, prefixes in _GROUPS.items():
        for prefix in prefixes:
            if key == prefix or key.startswith(f"{prefix}."):
                return group, key.removeprefix(f"{prefix}.").removeprefix("scaffold.")
    return "Other settings", key


def _change(key: str, was: Any, now: Any) -> Change:
    old, new = _as_text(was), _as_text(now)
    kind: Literal["added", "removed", "changed"] = "changed" if old and new else "added" if new else "removed"
    if max(len(old), len(new)) <= _LONGEST_INLINE and "\n" not in old + new:
        return Change(key, kind, (old, new), [])
    return Change(key, kind, None, line_diff(old, new))


def _as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    short = json.dumps(value, ensure_ascii=False)
    return short if len(short) <= _LONGEST_INLINE else json.dumps(value, ensure_ascii=False, indent=2)


def _blocks(old: list[str], new: list[str]) -> Iterator[tuple[bool, list[str], list[str]]]:
    """Each stretch of the two lists, and whether it is the same in both."""
    if len(old) * len(new) > _MAX_MATCHED_PAIRS:
        yield False, old, new
        return
    for tag, old_from, old_to, new_from, new_to in SequenceMatcher(None, old, new).get_opcodes():
        yield tag == "equal", old[old_from:old_to], new[new_from:new_to]


def _replaced(removed: list[str], added: list[str]) -> list[Line]:
    minus, plus = [[line] for line in removed], [[line] for line in added]
    for index, (old, new) in enumerate(zip(removed, added, strict=False)):
        minus[index], plus[index] = _changed_words(old, new)
    return [*(Line("minus", pieces) for pieces in minus), *(Line("plus", pieces) for pieces in plus)]


def _changed_words(old: str, new: str) -> tuple[list[str], list[str]]:
    """A prompt's line is often a whole paragraph. Nothing is marked in two lines that are not alike."""
    sides = [""], [""]
    for is_same, *stretches in _blocks(*(re.findall(r"\s*\w+|\s*\S|\s+", line) for line in (old, new))):
        for pieces, words in zip(sides, stretches, strict=True):
            if is_same:
                pieces[-1] += "".join(words)
            else:
                pieces += ["".join(words), ""]
    kept = sum(map(len, sides[0][::2]))
    return sides if kept >= _ALIKE_RATIO * min(len(old), len(new)) else ([old], [new])
