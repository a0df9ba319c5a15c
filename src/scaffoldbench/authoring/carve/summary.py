"""Formats the results of `tasks carve` as tables and JSON."""

import shlex
from collections.abc import Sequence
from typing import Any

from scaffoldbench.authoring.carve.carver import Carver
from scaffoldbench.authoring.carve.groups import MAX_OVERLAP, TOLERANCE, CallGraph, lines_of
from scaffoldbench.authoring.carve.suite import CarvedSuite
from scaffoldbench.formatting import count, percent, plural, some
from scaffoldbench.report.table import Table
from scaffoldbench.task.task import Task

_CARVABLE = "can be carved"


def describe_carving(suite: CarvedSuite, sizes: Sequence[int], carver: Carver | None) -> dict[str, Any]:
    """`carver` is `None` if the folder had enough tasks already."""
    return {
        "tasks": [_described(task) for lines in sizes for task in suite.of_size(lines)],
        "dropped": [{"id": name, "reason": why} for name, why in carver.dropped.items()] if carver else [],
        "omitted": carver.survey.omit if carver else [],
    }


def carving_tables(
    suite: CarvedSuite, sizes: Sequence[int], carver: Carver | None, limit: int
) -> list[Table]:
    tasks = [task for lines in sizes for task in suite.of_size(lines)]
    columns = ["task", "lines", "functions", "files", "fail to pass", "pass to pass"]
    rows = [[task.id, *map(count, [*_described(task).values()][1:])] for task in tasks]
    notes = [_why_no_more(carver, lines) for lines in sizes if carver and suite.missing(lines, limit)]
    if tasks:
        notes.append(f"Run them with: scaffoldbench run --tasks {shlex.quote(str(suite.folder))}")
    made = Table(plural(len(tasks), "task"), columns, rows, [*dict.fromkeys(notes)])
    return [_functions(carver), made] if carver else [made]


def _described(task: Task) -> dict[str, Any]:
    assert task.carving
    return {
        "id": task.id,
        "lines": task.carving.lines,
        "functions": sum(map(len, task.carving.functions.values())),
        "files": len(task.carving.functions),
        "fail_to_pass": len(task.fail_to_pass),
        "pass_to_pass": len(task.pass_to_pass),
    }


def _functions(carver: Carver) -> Table:
    survey, notes = carver.survey, []
    kinds = {_CARVABLE: survey.functions, **survey.left_out}
    if survey.omit:
        notes.append(f"Left out of every task, for holding a copy of the code: {some(survey.omit, 5)}.")
    if survey.installed_copies:
        notes.append(
            f"Installed libraries hold copies: {some(survey.installed_copies, 3)}. If the tests do not need "
            "them, remove them with --setup."
        )
    if survey.failing:
        notes.append(f"No task counts the tests that fail already: {some(survey.failing, 5)}.")
    if survey.timed:
        notes.append(f"No task counts the tests that measure time: {some(survey.timed, 5)}.")
    rows = [[kind, f"{len(functions):,}", f"{lines_of(functions):,}"] for kind, functions in kinds.items()]
    return Table(carver.project.name, ["a function that", "functions", "lines"], rows, notes)


def _why_no_more(carver: Carver, lines: int) -> str:
    reasons = [why for name, why in carver.dropped.items() if name.startswith(carver.suite.id_prefix(lines))]
    if reasons:
        return (
            f"{plural(len(reasons), 'group')} of about {lines:,} lines made no task. The last: {reasons[-1]}."
        )
    largest = max(map(lines_of, CallGraph(carver.survey.functions).components()), default=0)
    if not largest:
        return "The tests pin down no function that can be carved. The table above says why."
    if largest < lines * (1 - TOLERANCE):
        return f"The largest connected group has {plural(largest, 'line')}. Give a smaller --lines."
    return (
        f"No further group of about {lines:,} lines was found that shares at most "
        f"{percent(MAX_OVERLAP, 0)} with each other task. Give another --lines, --seed or --out."
    )
