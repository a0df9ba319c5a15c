"""The table that `clean --images --cache` prints."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

from scaffoldbench.formatting import plural
from scaffoldbench.report.table import Table
from scaffoldbench.sandbox.reclaim import Finding


def disk_table(found: Sequence[Finding], *, dry_run: bool) -> Table:
    """One row for each task, and for each kind of thing that is no one task's. The largest comes first."""
    if not found:
        return Table("Nothing of scaffoldbench's is stored")
    removed = "would be removed" if dry_run else "removed"
    groups: defaultdict[tuple[str, str], list[Finding]] = defaultdict(list)
    for finding in found:
        outcome = f"kept: {finding.kept_because}" if finding.kept_because else removed
        groups[_name(finding), outcome].append(finding)
    rows = [
        [name, _megabytes(group), f"{datetime.fromtimestamp(last):%Y-%m-%d}" if last else "-", outcome]
        for (name, outcome), group in sorted(groups.items(), key=lambda entry: -_size(entry[1]))
        for last in [max(finding.used_at for finding in group)]
    ]
    freed = _megabytes(finding for finding in found if not finding.kept_because)
    title = f"{freed} of {_megabytes(found)} {removed}"
    return Table(title, ["task", "size", "last used", "outcome"], rows)


def _name(finding: Finding) -> str:
    if finding.item.label:
        return f"({finding.item.label})"
    if len(finding.tasks) == 1:
        return next(iter(finding.tasks))
    return f"(shared by {plural(len(finding.tasks), 'task')})" if finding.tasks else "(no task on record)"


def _size(found: Iterable[Finding]) -> int:
    return sum(finding.item.size for finding in found)


def _megabytes(found: Iterable[Finding]) -> str:
    return f"{_size(found) / 1e6:,.1f} MB"
