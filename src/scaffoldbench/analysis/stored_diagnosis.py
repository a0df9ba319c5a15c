"""Diagnosing, as a run is read, the trials that were graded with no diagnosis. Nothing is written."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import cast

from scaffoldbench.analysis.counts import count_events
from scaffoldbench.analysis.diagnosis import diagnosed, readable_trace
from scaffoldbench.errors import InputError
from scaffoldbench.grading.protocol import Status, Verdict
from scaffoldbench.grading.strict import SECOND_RUN
from scaffoldbench.grading.swebench import grade_log
from scaffoldbench.record.diagnosis import Cause
from scaffoldbench.record.folder import PATCH, TEST_OUTPUT, Run
from scaffoldbench.record.trial import Trial
from scaffoldbench.task.load import load_local_tasks
from scaffoldbench.task.task import Task

_CACHED_TRIALS = 20_000
# The wording of every release's reasons, and of the imports'.
_CAUSE_BY_REASON = {
    r"^the patch is empty": Cause.NO_PATCH,
    r"test machinery|printed its markers": Cause.TAMPERED,
    r"the patch did not apply|no unified diff": Cause.PATCH_REJECTED,
    r"timed out": Cause.TESTS_HANG,
    r"broke their sandbox|printed more than": Cause.RESOURCE_LIMIT,
    r"the hidden tests did not apply$|^there is no reward": Cause.TESTS_DID_NOT_RUN,
}
_FAILURES = re.compile(r"(\d+) expected tests? did not pass: (.*)", re.DOTALL)
_FAILURE = re.compile(r"(?:^|, )(.+?) \((xfail|skipped|missing|failed|error)\)(?=, | and \d|$)", re.DOTALL)


def with_diagnoses(run: Run, tasks: Mapping[str, Task] | None = None) -> Run:
    """Without `tasks`, those are used that the run names, if they are on this machine and unchanged."""
    if not any(map(_lacks_diagnosis, run.trials)):
        return run
    infos = {task.id: task for task in run.manifest.tasks}
    if tasks is None:
        tasks = _local_tasks(str(run.manifest.experiment.get("tasks") or ""))
    done = {}
    for trial in filter(_lacks_diagnosis, run.trials):
        task = tasks.get(trial.task_id)
        task = task if task and task.hash == trial.task_hash else None
        done[trial.key] = _from_files(_Stored(run.path, trial, task, infos[trial.task_id].gold_files))
    last = {line.key: index for index, line in enumerate(run.lines)}
    lines = [
        done.get(line.key, line) if last[line.key] == index else line for index, line in enumerate(run.lines)
    ]
    return replace(run, lines=lines)


def _lacks_diagnosis(trial: Trial) -> bool:
    return trial.status == "graded" and not trial.diagnosed


@lru_cache(maxsize=8)
def _local_tasks(spec: str) -> dict[str, Task]:
    with suppress(InputError):
        return {task.id: task for task in load_local_tasks(spec)}
    return {}


class _Stored:
    """A stored trial, as a key for the cache: the viewer reads a run again for each page."""

    def __init__(self, run: Path, trial: Trial, task: Task | None, gold_files: tuple[str, ...]) -> None:
        self.run, self.trial, self.task, self.gold_files = run, trial, task, gold_files
        self._key = run.resolve(), trial.model_dump_json(), task is None

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Stored) and self._key == other._key

    def read(self, name: str) -> bytes | None:
        with suppress(OSError):
            return path.read_bytes() if (path := self.trial.file(self.run, name)) else None
        return None


@lru_cache(maxsize=_CACHED_TRIALS)
def _from_files(stored: _Stored) -> Trial:
    trial, task, patch = stored.trial, stored.task, stored.read(PATCH)
    trace = readable_trace(stored.run, trial)
    if trace:  # later releases count more
        trial = trial.model_copy(update={"counts": count_events(trace) | trial.counts})
    output = b"" if trial.resolved else (stored.read(TEST_OUTPUT) or b"").rpartition(SECOND_RUN)[2]
    verdict = Verdict(bool(trial.resolved), trial.resolved_official, trial.reason, output=output)
    if not trial.resolved:
        verdict = _with_results(verdict, task, patch)
    return diagnosed(trial, verdict, task=task, gold_files=stored.gold_files, patch=patch, trace=trace)


def _with_results(verdict: Verdict, task: Task | None, patch: bytes | None) -> Verdict:
    reason = verdict.reason
    if reason.startswith("a log alone"):
        return replace(verdict, cause=Cause.UNDECIDED)
    for wording, cause in _CAUSE_BY_REASON.items():
        if re.search(wording, _FAILURES.sub("", reason)):
            return replace(verdict, cause=cause)
    if task and task.row and verdict.output:
        return grade_log(task, patch, verdict.output) if not verdict.resolved_official else verdict
    if failures := _FAILURES.search(reason):
        return replace(verdict, tests=_results(int(failures[1]), failures[2], task))
    if re.search("its report cannot be read|stopped before its summary|did not run to its end", reason):
        return replace(verdict, tests=dict.fromkeys(task.fail_to_pass if task else ("",), "missing"))
    is_empty = patch is not None and not patch.strip()
    return (
        verdict
        if verdict.output or is_empty or "exited with" in reason
        else replace(verdict, cause=Cause.UNKNOWN)
    )


def _results(count: int, listed: str, task: Task | None) -> dict[str, Status]:
    """A reason names the first few tests that did not pass, those of `fail_to_pass` first."""
    named = {test: cast(Status, status) for test, status in _FAILURE.findall(listed)}
    expected = (*task.fail_to_pass, *task.pass_to_pass) if task else ()
    none_ran = count == len(expected) and set(named.values()) == {"missing"}
    others: Status = "missing" if none_ran else "passed"
    return dict.fromkeys(expected, others) | named
