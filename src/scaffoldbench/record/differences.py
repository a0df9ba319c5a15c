"""Comparing two stored settings key by key, to tell the user what changed."""

import textwrap
from collections.abc import Iterator
from typing import Any

from scaffoldbench.record.trace import common_prefix

_LONGEST_VALUE_SHOWN = 48
_LONGEST_EDIT_SHOWN = 120


def differences(old: Any, new: Any) -> dict[str, str]:
    """For each dotted key whose value differs, a line such as `limits.max_steps: 100 -> 50`."""
    return {key: f"{key}: {_change(was, now)}" for key, was, now in changed_values(old, new)}


def changed_values(old: Any, new: Any, key: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Each dotted key that differs, with its two values. One that is absent is `None`."""
    if _is_named_list(old) and _is_named_list(new):
        old, new = ({item["name"]: item for item in items} for items in (old, new))
        if old.keys() == new.keys() and list(old) != list(new):
            yield f"{key}.order", ", ".join(old), ", ".join(new)
    if isinstance(old, dict) and isinstance(new, dict) and old and new:
        for name in {**old, **new}:
            yield from changed_values(old.get(name), new.get(name), f"{key}.{name}" if key else name)
    elif old != new and not (_is_unset(old) and _is_unset(new)):
        yield key, old, new


def _change(old: Any, new: Any) -> str:
    was, now = ("not recorded" if _is_unset(value) else str(value) for value in (old, new))
    if max(len(was), len(now)) <= _LONGEST_VALUE_SHOWN and "\n" not in was + now:
        return f"{was} -> {now}"
    if isinstance(old, str) and isinstance(new, str) and " " in old and " " in new:
        return 'changed ("{}" -> "{}")'.format(*_differing_words(old.split(), new.split()))
    return "added" if _is_unset(old) else "removed" if _is_unset(new) else "changed"


def _differing_words(old: list[str], new: list[str]) -> Iterator[str]:
    """Each text, without the words that both begin and end with."""
    start = common_prefix(old, new)
    end = common_prefix(old[start:][::-1], new[start:][::-1])
    for words in (old, new):
        edited = " ".join(words[start : len(words) - end])
        yield textwrap.shorten(edited, _LONGEST_EDIT_SHOWN, placeholder="...")


def _is_unset(value: Any) -> bool:
    return value in (None, "", {})


def _is_named_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) and "name" in item for item in value)
