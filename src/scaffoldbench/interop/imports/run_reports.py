"""Reports that sort task ids into lists: the official harness's, OpenHands' and the leaderboard's."""

from collections.abc import Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any

from scaffoldbench.errors import InputError
from scaffoldbench.formatting import plural, some
from scaffoldbench.grading.apply import NOT_APPLIED
from scaffoldbench.grading.results import EMPTY_PATCH
from scaffoldbench.interop.imports.arms import model_arm, own_name
from scaffoldbench.interop.imports.findings import (
    TIMED_OUT,
    Batch,
    Finding,
    Kind,
    Outcome,
    infra_error,
    official,
)
from scaffoldbench.interop.imports.rows import read_json

UNEXPLAINED = official(False, "the harness gave no verdict, and there is no log to say why")
NOT_RESOLVED = official(False, "the published results do not list it as resolved")

_HARNESS_FAULT = infra_error("The harness's report says that the environment failed.")
# Each list by its name less `_ids`. A task is in several, and the first of these that has it decides.
_LISTS: dict[str, Outcome | None] = {
    "resolved": official(True),
    "empty_patch": official(False, EMPTY_PATCH),
    "no_generation": official(False, EMPTY_PATCH),
    "no_apply": official(False, NOT_APPLIED),
    "test_timeout": official(False, TIMED_OUT),
    "infra_failure": _HARNESS_FAULT,
    "install_fail": _HARNESS_FAULT,
    "reset_failed": _HARNESS_FAULT,
    "unresolved": NOT_RESOLVED,
    "failed": NOT_RESOLVED,
    "error": UNEXPLAINED,
    "no_logs": UNEXPLAINED,
    "completed": NOT_RESOLVED,
    "generated": NOT_RESOLVED,
    "submitted": None,
}
_OF_THE_UNRESOLVED = {"unresolved", "failed", "completed", "generated"}


def is_report(data: object) -> bool:
    return isinstance(data, dict) and any(isinstance(data.get(k), list) for k in ("resolved", "resolved_ids"))


def read(path: Path) -> Batch:
    data = read_json(path)
    lists = {name: ids for name in _LISTS if (ids := _ids(data, name, path)) is not None}
    _refuse_contradictions(data, lists, path)
    outcomes: dict[str, Outcome | None] = {}
    for name, ids in lists.items():
        for task_id in ids:
            outcomes.setdefault(task_id, _LISTS[name])
    # `MODEL.RUN_ID.json`, where either part may have dots of its own.
    stem = own_name(path)
    names = list(accumulate(stem.split("."), "{}.{}".format)) if "." in stem else []
    arm = model_arm(names[-2]) if names and names[-2] else None
    findings = [
        Finding(task_id, arm, outcome=outcome, patch=b"" if outcome == _LISTS["empty_patch"] else None)
        for task_id, outcome in sorted(outcomes.items())
    ]
    absent = [task_id for task_id in _ids(data, "incomplete", path) or () if task_id not in outcomes]
    warning = f"{path.name} has no prediction for {plural(len(absent), 'task')}, which the score leaves out"
    return Batch(
        Kind.RUN_REPORT,
        path.resolve(),
        findings,
        frozenset(names),
        run=stem if names else "",
        others_failed=_OF_THE_UNRESOLVED.isdisjoint(lists),
        warnings=[f"{warning}: {some(absent)}."] if absent else [],
    )


def instance_outcome(report: Mapping[str, Any]) -> Outcome:
    """The verdict in one task's `report.json`."""
    if report["resolved"]:
        return official(True)
    if report.get("patch_is_None") or report.get("patch_exists") is False:
        return official(False, EMPTY_PATCH)
    if report.get("infra_failure"):
        return _HARNESS_FAULT
    if report.get("patch_successfully_applied") is False:  # which is also said of a log that cannot be parsed
        return official(False, "the harness could not grade the log of the tests")
    return NOT_RESOLVED


def _ids(data: Mapping[str, Any], name: str, path: Path) -> list[str] | None:
    key = f"{name}_ids" if f"{name}_ids" in data else name
    if not isinstance(ids := data.get(key), list):
        return None
    for task_id in ids:
        if isinstance(task_id, bool) or not isinstance(task_id, str | int) or task_id == "":
            raise InputError(f"{path}: `{key}` holds {task_id!r:.60}, which is not a task id. Remove it.")
    return [str(task_id) for task_id in ids]


def _refuse_contradictions(data: Mapping[str, Any], lists: Mapping[str, list[str]], path: Path) -> None:
    for name in ("unresolved", "failed", "empty_patch"):
        if both := sorted(set(lists.get("resolved", ())).intersection(lists.get(name, ()))):
            raise InputError(
                f"{path}: `{both[0]}` is listed as both resolved and {name}. "
                "Correct it, or give several attempts as a table."
            )
