"""The other half of a trial: from the patch on disk to a line with a verdict."""

import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field

from scaffoldbench.cancellation import Cancellation
from scaffoldbench.errors import InfraError
from scaffoldbench.experiment.runner import RunnerSettings
from scaffoldbench.files import content_hash
from scaffoldbench.grading.protocol import Verdict
from scaffoldbench.grading.strict import grade
from scaffoldbench.record.folder import PATCH, TEST_OUTPUT, RunWriter
from scaffoldbench.record.trial import Trial
from scaffoldbench.run.environment_pool import PreparedTask
from scaffoldbench.run.in_place import kept_verdict
from scaffoldbench.task.task import HarborTests, Task


@dataclass
class _Case:
    """One patch to one task."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    verdict: Verdict | None = None


class Judge:
    def __init__(self, writer: RunWriter, runner: RunnerSettings, cancellation: Cancellation) -> None:
        self._writer = writer
        self._runner = runner
        self._cancellation = cancellation
        self._cases: defaultdict[str, defaultdict[str, _Case]] = defaultdict(lambda: defaultdict(_Case))
        self._lock = threading.Lock()

    def graded(self, trial: Trial, task: Task, stage: PreparedTask) -> Trial:
        if isinstance(task.tests, HarborTests):
            verdict, seconds = kept_verdict(self._writer, str(trial.folder))
        else:
            verdict, seconds = self._grade_patch(trial, task, stage)
        return trial.model_copy(
            update={
                "status": "graded",
                "resolved": verdict.resolved,
                "resolved_official": verdict.resolved_official,
                "reason": verdict.reason,
                "error": "",
                "grading_seconds": round(seconds, 3),
                "finished_at": time.time(),
            }
        )

    def _grade_patch(self, trial: Trial, task: Task, stage: PreparedTask) -> tuple[Verdict, float]:
        path = self._writer.path / str(trial.folder) / PATCH
        try:
            patch = path.read_bytes()
        except OSError as error:
            raise InfraError(f"{path} cannot be read ({error.strerror}).") from error
        with self._lock:
            case = self._cases[task.id][content_hash(patch)] if self._runner.reuse_verdicts else _Case()
        seconds = 0.0
        with case.lock:
            if (verdict := case.verdict) is None:
                with stage.host.test_runs:
                    started = time.monotonic()
                    verdict = self._verdict(task, patch, stage)
                    seconds = time.monotonic() - started
                case.verdict = verdict if verdict.repeatable else None
        self._writer.save(f"{trial.folder}/{TEST_OUTPUT}", verdict.output)
        return verdict, seconds

    def _verdict(self, task: Task, patch: bytes, stage: PreparedTask) -> Verdict:
        self._cancellation.check()
        verdict = grade(task, patch, stage.environment, network=self._runner.sandbox.grading_network)
        # Cancelling removes sandboxes, and a test run that was cut short must not pass for a failed one.
        self._cancellation.check()
        return verdict

    def forget(self, task: Task) -> None:
        with self._lock:
            self._cases.pop(task.id, None)
