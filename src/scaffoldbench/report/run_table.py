"""Formats a list of runs for the terminal, in words that the viewer's index uses too."""

import shutil
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

from scaffoldbench.formatting import UNDEFINED, dollars, percent, plural
from scaffoldbench.record.folder import MANIFEST
from scaffoldbench.report.run_list import ListedArm, ListedRun, RunList, find_runs, list_runs, no_runs
from scaffoldbench.report.table import Table, harness_check_note, print_tables

ARMS_SHOWN = 5
_WIDE_COLUMNS = 120

GATE_WORDS = {"incomplete": "undecided", "no_baseline": "no baseline"}


def holds_runs(path: Path) -> bool:
    """Whether `report` should list it. The default folder is listed even if it has no run yet."""
    return not (path / MANIFEST).exists() and (path == Path("results") or bool(find_runs(path)))


def print_runs(root: Path, *, as_json: bool) -> None:
    if not (folders := find_runs(root)):
        raise no_runs(root)
    listed = list_runs(root, folders)
    if as_json:
        print(listed.model_dump_json(indent=2))
    else:
        print_tables([_table(root, listed)])


def state_text(run: ListedRun) -> str:
    """Empty for a complete run."""
    if run.state == "complete":
        return ""
    if run.state == "unreadable":
        return run.state
    return f"{run.state.replace('_', ' ')} {run.trials_graded:,}/{run.trials_planned:,}"


def date_text(run: ListedRun) -> str:
    return f"{run.created_at:%Y-%m-%d %H:%M}" if run.created_at else ""


def _table(root: Path, listed: RunList) -> Table:
    is_narrow = shutil.get_terminal_size((_WIDE_COLUMNS, 0)).columns < _WIDE_COLUMNS
    built_in = [arm.model or arm.arm for run in listed.runs for arm in run.arms if not arm.measures_model]
    first = ["run, date (UTC), spend"] if is_narrow else ["run", "date (UTC)", "spent"]
    return Table(
        f"{plural(len(listed.runs), 'run')} in {root}, the newest first",
        [*first, "arm", "pass@1", "gate, state"],
        [row for run in listed.runs for row in _rows(run, is_narrow)],
        [*harness_check_note(built_in), *(run.error for run in listed.runs if run.error)],
    )


def _rows(run: ListedRun, is_narrow: bool) -> list[Sequence[str]]:
    """On a narrow screen the date and the spend go under the run's name."""
    arms, date, spent = run.arms[:ARMS_SHOWN], date_text(run), "" if run.error else dollars(run.spent_usd)
    more = [f"and {len(run.arms) - len(arms):,} more"] * (len(arms) < len(run.arms))
    first = [[run.folder, f"{date} {spent}"]] if is_narrow else [[run.folder], [date], [spent]]
    status = ", ".join(filter(None, [GATE_WORDS.get(run.gate or "", run.gate), state_text(run)]))
    columns = *first, [arm.arm for arm in arms] + more, list(map(_score, arms)), [status]
    return [row for row in zip_longest(*columns, fillvalue="") if "".join(row).strip()]


def _score(arm: ListedArm) -> str:
    if not arm.measures_model:
        return "no model"
    return percent(arm.pass_at_1.value) if arm.pass_at_1 else UNDEFINED
