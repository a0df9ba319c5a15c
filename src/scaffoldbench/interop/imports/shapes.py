"""Outcome tables with several trials in a row: a column for each arm, or counts of attempts and passes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from scaffoldbench.errors import InputError
from scaffoldbench.interop.imports.rows import TableRow
from scaffoldbench.record.manifest import MAX_TRIALS

TASK_HEADINGS = ("task_id", "instance_id", "task")

_TASK = ("taskid", "instanceid", "task")
_ATTEMPTS = ("trials", "attempts")
_PASSES = ("passed", "passes", "solved", "successes")
_ARM = {"system": "arm", "agent": "scaffold"} | {n: n for n in ("arm", "scaffold", "compaction", "model")}


def as_trials(rows: Sequence[TableRow], is_verdict: Callable[[str], bool]) -> list[TableRow] | None:
    """A row for each trial, or `None` if the table has neither of these shapes."""
    if not rows or not rows[0].headings:
        return None
    if _first(rows[0], _ATTEMPTS) is not None and _first(rows[0], _PASSES) is not None:
        return list(_from_counts(rows))
    cells = [(row, arm, text) for row in rows for arm, text in _arm_cells(row)]
    others = [(row, arm, text) for row, arm, text in cells if not is_verdict(text)]
    if len(_arm_cells(rows[0])) < 2 or 2 * len(others) >= len(cells):
        return None
    if others:
        row, arm, text = others[0]
        raise InputError(
            f"{row.place}: `{arm:.60}` is `{text:.60}`, which is no verdict. If each column is an arm, "
            "correct it or remove the column. If not, no header names the outcome: call it `resolved`."
        )
    _check_size(rows[-1], len(cells))
    return [_trial(row, [("arm", arm), ("resolved", text)]) for row, arm, text in cells if text]


def _from_counts(rows: Sequence[TableRow]) -> Iterator[TableRow]:
    total = 0
    for row in rows:
        attempts, passes = _count(row, _ATTEMPTS), _count(row, _PASSES)
        if passes > attempts:
            raise InputError(f"{row.place}: {passes:,} of {attempts:,} attempts passed. Correct the counts.")
        _check_size(row, total := total + attempts)
        arm = [(_ARM[heading], text) for heading, text in row.cells if heading in _ARM]
        for attempt in range(attempts):
            yield _trial(row, [*arm, ("attempt", str(attempt)), ("resolved", str(attempt < passes))])


def _arm_cells(row: TableRow) -> list[tuple[str, str]]:
    named = zip(row.headings, row.cells, strict=True)
    return [(heading, text or "") for heading, (name, text) in named if heading and name not in _TASK]


def _trial(row: TableRow, cells: Sequence[tuple[str, str | None]]) -> TableRow:
    return replace(row, cells=[("taskid", _first(row, _TASK)), *cells], headings=())


def _first(row: TableRow, names: Sequence[str]) -> str | None:
    return next((text for name in names for heading, text in row.cells if heading == name), None)


def _count(row: TableRow, names: Sequence[str]) -> int:
    text = (_first(row, names) or "").removesuffix(".0")
    if not (text.isascii() and text.isdigit() and len(text) < 16):
        raise InputError(f"{row.place}: `{text:.60}` is not a count. Write a whole number.")
    return int(text)


def _check_size(row: TableRow, trials: int) -> None:
    if trials > MAX_TRIALS:
        raise InputError(f"{row.place}: that makes over {MAX_TRIALS:,} trials, which a run holds. Split it.")
