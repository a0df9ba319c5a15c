"""The official harness's log folders, `<model>/<instance id>/`, graded again from their test output."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from scaffoldbench.errors import InputError
from scaffoldbench.files import content_hash, read_bytes
from scaffoldbench.grading.apply import NOT_APPLIED
from scaffoldbench.grading.protocol import Verdict
from scaffoldbench.grading.results import MAX_LOG_BYTES
from scaffoldbench.grading.swebench import grade_log
from scaffoldbench.interop.imports.protocol import ImportedTrial
from scaffoldbench.record.folder import PATCH, TEST_OUTPUT
from scaffoldbench.record.manifest import ArmInfo
from scaffoldbench.record.model_names import is_builtin
from scaffoldbench.record.trial import INFRA_ERROR, Trial
from scaffoldbench.task.task import Task

_HARNESS_LOG = "run_instance.log"
_TIMEOUT = re.compile(rb"Timeout error: (\d+) seconds exceeded\.\s*$")


def recognises(path: Path) -> bool:
    return any(_instance_folders(path))


def read(paths: Sequence[Path], tasks: Mapping[str, Task]) -> list[ImportedTrial]:
    """Each model's folder is an arm. The same model under several run ids gives several attempts."""
    attempts: Counter[tuple[str, str]] = Counter()
    imported = []
    for folder in dict.fromkeys(found for path in paths for found in _instance_folders(path.resolve())):
        model = folder.parent.name
        arm = ArmInfo(
            id=content_hash("official logs", model),
            label=model,
            model=model,
            measures_model=not is_builtin(model),
        )
        files = {
            name: read_bytes(folder / name, limit=MAX_LOG_BYTES)
            for name in (PATCH, TEST_OUTPUT)
            if (folder / name).is_file()
        }
        trial = Trial(
            task_id=folder.name,
            arm=arm.label,
            arm_id=arm.id,
            attempt=attempts[model, folder.name],
            spent_usd=0.0,
            **_result(_verdict(folder, files, tasks)),
        )
        attempts[model, folder.name] += 1
        imported.append(ImportedTrial(arm, trial, str(folder), files))
    return imported


def _instance_folders(path: Path) -> Iterator[Path]:
    for folder, inner, names in os.walk(path):
        inner.sort()
        # A trial of our own has a test output too, but nothing else of the harness's.
        if _HARNESS_LOG in names or (TEST_OUTPUT in names and {"report.json", "eval.sh"} & set(names)):
            yield Path(folder)


def _verdict(folder: Path, files: Mapping[str, bytes], tasks: Mapping[str, Task]) -> Verdict | None:
    task = tasks.get(folder.name)
    if task is None or not task.row:
        raise InputError(
            f"{folder}: grading this log needs the SWE-bench row of `{folder.name}`. "
            "Name the data set that holds it with --tasks, and import each data set's logs by themselves."
        )
    if TEST_OUTPUT not in files:
        refused = b">>>>> Patch Apply Failed" in read_bytes(folder / _HARNESS_LOG)
        return Verdict(False, False, NOT_APPLIED) if refused else None
    output = files[TEST_OUTPUT]
    if timeout := _TIMEOUT.search(output[-100:]):
        return Verdict(False, False, f"the tests timed out after {timeout[1].decode()} s")
    return grade_log(task, files.get(PATCH), output)


def _result(verdict: Verdict | None) -> dict[str, Any]:
    if verdict is None:
        error = f"The official harness ran no tests. Its {_HARNESS_LOG} says why."
        return {"status": "infra_error", "stop": INFRA_ERROR, "error": error}
    return {
        "status": "graded",
        "stop": "imported",
        "resolved": verdict.resolved,
        "resolved_official": verdict.resolved_official,
        "reason": verdict.reason,
    }
