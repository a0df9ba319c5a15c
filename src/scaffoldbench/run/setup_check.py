"""Stopping a run whose first trials all fail in a way that points at its set-up."""

import threading
from collections import Counter, defaultdict
from collections.abc import Sequence
from enum import Enum

from scaffoldbench.formatting import plural
from scaffoldbench.record.diagnosis import Cause
from scaffoldbench.record.trial import Trial
from scaffoldbench.run.active_run import ActiveRun

_TRIALS = 5
_TASKS = 2


class Symptom(Enum):
    """How a trial failed before any work was done, and what to do about it."""

    REJECTED = "the provider refused a request."
    OVERFLOW = "the first request did not fit. Give the server a larger context, or name its `:window=`."
    UNPARSED = "the server left the tool calls in the reply's text. Turn on its tool parser for this model."
    MALFORMED = "no tool call was valid. Check the scaffold's tools, and the server's chat template."
    AGENT_FAILED = "the agent failed before its first reply. Its output is in the trial's trace."
    NO_ACTION = "the model took no action. Check that the server passes tools on to it."


def symptom_of(trial: Trial) -> Symptom | None:
    counts = Counter(trial.counts)
    if trial.status == "infra_error":
        return Symptom.REJECTED if counts["rejected_calls"] else None
    invalid = counts["malformed_calls"] + counts["unknown_tool_calls"]
    if not trial.has_failed or trial.cause not in (Cause.NO_PATCH, None) or counts["tool_calls"] > invalid:
        return None
    if counts["unparsed_tool_calls"]:
        return Symptom.UNPARSED
    if invalid:
        return Symptom.MALFORMED
    if not trial.steps:
        return {"context_overflow": Symptom.OVERFLOW, "agent_failed": Symptom.AGENT_FAILED}.get(trial.stop)
    return Symptom.NO_ACTION


class SetupCheck:
    """Watches each model's first trials. A resumed run that has them already goes on. Thread-safe."""

    def __init__(self, run: ActiveRun, tasks: int) -> None:
        stored = run.store.as_run()
        self._run = run
        self._tasks = min(tasks, _TASKS)
        self._models = {arm.id: arm.model for arm in stored.manifest.arms if arm.measures_model}
        graded = [trial for trial in stored.trials if trial.status == "graded"]
        counts = Counter(self._models.get(trial.arm_id) for trial in graded)
        self._working = {self._models.get(trial.arm_id) for trial in graded if not symptom_of(trial)}
        self._decided = {model for model, count in counts.items() if count >= _TRIALS}
        self._failed: defaultdict[str, list[Trial]] = defaultdict(list)
        self._warned: set[str] = set()
        self._lock = threading.Lock()

    def add(self, trial: Trial) -> None:
        if not (model := self._models.get(trial.arm_id)):
            return
        with self._lock:
            if trial.counts.get("unparsed_tool_calls") and model not in self._warned:
                self._warned.add(model)
                self._run.progress.note(f"Warning: {model}: {Symptom.UNPARSED.value}", "yellow")
            if symptom_of(trial):
                self._failed[model].append(trial)
                self._decide(model, self._failed[model])
            elif trial.status == "graded":
                self._working.add(model)

    def _decide(self, model: str, failed: Sequence[Trial]) -> None:
        if model in self._working | self._decided:
            return
        if len(failed) < _TRIALS or len({trial.task_id for trial in failed}) < self._tasks:
            return
        self._decided.add(model)
        [(symptom, _)] = Counter(filter(None, map(symptom_of, failed))).most_common(1)
        # Beside a model that works, one that does nothing may be what the experiment is about.
        if symptom is Symptom.NO_ACTION and self._working - {None}:
            return
        said = next((trial.error for trial in failed if trial.error), "")
        afterwards = (
            "These trials count as failures, so after a fix name a new --out. Resuming goes on regardless."
        )
        self._run.cancellation.drain(
            f"The first {plural(len(failed), 'trial')} of {model} all failed: {symptom.value} "
            f"{said or afterwards} `scaffoldbench doctor --model` tests a model."
        )
