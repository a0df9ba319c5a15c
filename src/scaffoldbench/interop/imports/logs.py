"""The official harness's log folders, `<model>/<instance id>/`, graded again from their test output."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from scaffoldbench.errors import InputError
from scaffoldbench.files import parse_json, read_bytes, read_text
from scaffoldbench.grading.apply import NOT_APPLIED
from scaffoldbench.grading.results import MAX_LOG_BYTES
from scaffoldbench.grading.swebench import grade_log
from scaffoldbench.interop.imports.arms import model_arm, own_name
from scaffoldbench.interop.imports.findings import (
    TIMED_OUT,
    Batch,
    Finding,
    Kind,
    Outcome,
    infra_error,
    model_names,
    official,
)
from scaffoldbench.interop.imports.run_reports import instance_outcome
from scaffoldbench.record.folder import PATCH, TEST_OUTPUT
from scaffoldbench.task.task import Task

REPORT = "report.json"

_HARNESS_LOG = "run_instance.log"
_RUNS_FOLDER = "run_evaluation"
_TIMEOUT = re.compile(rb"Timeout error: (\d+) seconds exceeded\.\s*$")


def is_instance_folder(folder: Path, names: Collection[str]) -> bool:
    # A trial of our own has a test output too, but nothing else of the harness's.
    if _HARNESS_LOG in names or (TEST_OUTPUT in names and (REPORT in names or "eval.sh" in names)):
        return True
    return REPORT in names and _report(folder) is not None


def is_instance_report(file: Path) -> bool:
    """Whether it is a `report.json` in its task's folder."""
    return file.name == REPORT and _report(file.resolve().parent) is not None


def run_reports_beside(paths: Iterable[Path]) -> Iterator[Path]:
    """Where the reports of these logs' runs may be: the harness writes one beside `logs/`."""
    folders = (path for path in paths if path.is_dir())
    for model in dict.fromkeys(folder.parent for folder in folders):
        yield from (above / f"{_run_name(model)}.json" for above in model.parents[:4])


def read(paths: Sequence[Path], tasks: Mapping[str, Task]) -> Iterator[Batch]:
    """Each model's folder is an arm. The same model under several run ids gives several attempts.

    A path is a task's folder or, to take its verdict without grading anything, its `report.json`.
    """
    by_model = defaultdict(list)
    for path in paths:
        folder = path if path.is_dir() else path.parent
        by_model[folder.parent].append(_finding(folder, tasks if path.is_dir() else None))
    for model, findings in by_model.items():
        run = _run_name(model) if model.parent.parent.name == _RUNS_FOLDER else ""
        yield Batch(Kind.LOGS, model, findings, model_names(findings), run)


def _run_name(model: Path) -> str:
    return f"{model.name}.{model.parent.name}"


def _finding(folder: Path, tasks: Mapping[str, Task] | None) -> Finding:
    patch, output = (
        read_bytes(folder / name, limit=MAX_LOG_BYTES) if (folder / name).is_file() else None
        for name in (PATCH, TEST_OUTPUT)
    )
    if output is None or tasks is None:
        outcome = _without_output(folder)
    else:
        outcome = _graded(folder, patch, output, tasks)
    model = own_name(folder.parent)
    return Finding(
        folder.name,
        model_arm(model) if model else None,
        outcome=outcome,
        patch=patch,
        test_output=output,
    )


def _graded(folder: Path, patch: bytes | None, output: bytes, tasks: Mapping[str, Task]) -> Outcome:
    task = tasks.get(folder.name)
    if task is None or not task.row:
        raise InputError(
            f"{folder}: grading this log needs the SWE-bench row of `{folder.name}`. "
            "Name the data set that holds it with --tasks, and import each data set's logs by themselves."
        )
    if timeout := _TIMEOUT.search(output[-100:]):
        return official(False, f"{TIMED_OUT} after {timeout[1].decode()} s")
    verdict = grade_log(task, patch, output)
    return Outcome("graded", verdict.resolved, verdict.resolved_official, verdict.reason)


def _without_output(folder: Path) -> Outcome:
    if report := _report(folder):
        return instance_outcome(report)
    if b">>>>> Patch Apply Failed" in read_bytes(folder / _HARNESS_LOG):
        return official(False, NOT_APPLIED)
    return infra_error(f"The official harness ran no tests. Its {_HARNESS_LOG} says why.")


def _report(folder: Path) -> dict[str, Any] | None:
    try:
        data = parse_json(read_text(folder / REPORT, limit=MAX_LOG_BYTES), folder / REPORT)
    except InputError:
        return None
    report = data.get(folder.resolve().name) if isinstance(data, dict) else None
    return report if isinstance(report, dict) and isinstance(report.get("resolved"), bool) else None
