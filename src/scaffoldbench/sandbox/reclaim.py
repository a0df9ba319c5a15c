"""Decides which stored images and files are unused, and removes them, for `clean --images --cache`."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from scaffoldbench.config import suggest
from scaffoldbench.errors import InfraError, InputError
from scaffoldbench.sandbox.image_uses import ImageUse, forget
from scaffoldbench.sandbox.owner import Owner
from scaffoldbench.sandbox.stored import Stored

_DAY_SECONDS = 24 * 60 * 60


@dataclass(frozen=True)
class Finding:
    """A stored thing, who uses it, and what becomes of it."""

    item: Stored
    tasks: frozenset[str]
    used_at: float
    kept_because: str
    """Empty if it is to be removed."""


def findings(
    items: Sequence[Stored],
    uses: Sequence[tuple[ImageUse, float]],
    *,
    task_ids: Collection[str] = (),
    unused_days: float = 0,
) -> list[Finding]:
    """Each image comes before those that it is built on, which is the order of removal."""
    by_id = {item.id: item for item in items}
    tasks: defaultdict[str, set[str]] = defaultdict(set)
    used_at = {item.id: 0 if item.label else item.made_at for item in items}
    for use, when in uses:
        for item in _and_below(use.image, by_id):
            tasks[item.id].update(filter(None, [use.task]))
            used_at[item.id] = max(used_at[item.id], when)
    known = set().union(*tasks.values())
    for task_id in sorted(set(task_ids) - known):
        raise InputError(f"No image is on record for the task `{task_id}`. {suggest(task_id, known)}")
    is_busy = Owner.any_is_live()

    def reason(item: Stored) -> str:
        if item.in_use:
            return "a container uses it"
        if is_busy:  # which may yet need any of it
            return "a run is going"
        if task_ids and not (tasks[item.id] and tasks[item.id] <= set(task_ids)):
            return "not only these tasks'"
        if unused_days and item.label:
            return "its last use is unknown"
        if unused_days and used_at[item.id] > time.time() - unused_days * _DAY_SECONDS:
            return "used lately"
        return ""

    kept = {item.id: why for item in items if (why := reason(item))}
    for key, why in list(kept.items()):
        for item in _and_below(key, by_id):
            kept.setdefault(item.id, why)
    return [
        Finding(item, frozenset(tasks[item.id]), used_at[item.id], kept.get(item.id, ""))
        for item in sorted(items, key=lambda item: -len(list(_and_below(item.id, by_id))))
    ]


def remove_unused(found: Sequence[Finding], uses: Sequence[ImageUse]) -> list[Finding]:
    """The findings again, with the reason for anything that could not be removed. Nothing is forced."""
    done = []
    needed: dict[str, str] = {}
    for finding in found:
        item = finding.item
        why = finding.kept_because or needed.get(item.id, "")
        if not why:
            try:
                item.remove()
            except (InfraError, OSError) as error:
                why = str(error)
        if why:
            needed[item.parent] = why
        done.append(replace(finding, kept_because=why))
    removed = {finding.item.id for finding in done if not finding.kept_because}
    for use in uses:
        if use.image in removed:
            forget(use)
    return done


def _and_below(key: str, by_id: Mapping[str, Stored]) -> Iterator[Stored]:
    while key in by_id:
        yield by_id[key]
        key = by_id[key].parent
