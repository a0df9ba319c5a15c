"""Ending a run as soon as a sequential test has decided."""

import threading
from collections.abc import Iterable
from typing import Any

from scaffoldbench.cancellation import Cancellation
from scaffoldbench.experiment.plan import Plan
from scaffoldbench.record.trial import Trial


class EarlyStopper:
    """Gives finished trials to the sequential test. Without `[early_stop]`, it never stops anything."""

    def __init__(self, plan: Plan, cancellation: Cancellation, done: Iterable[Trial]) -> None:
        self._test = None
        if settings := plan.experiment.early_stop:
            from scaffoldbench.analysis.sequential import SequentialTest

            self._test = SequentialTest(settings, plan.manifest())
        self._arms = {arm.info.id for arm in plan.arms}
        self._cancellation = cancellation
        self._lock = threading.Lock()
        for trial in done:
            self.add(trial)

    def add(self, trial: Trial) -> None:
        if self._test and trial.arm_id in self._arms:
            with self._lock:
                self._test.add(trial)
            if self._test.decided:
                self._cancellation.drain("The sequential test has decided.")

    def outcome(self) -> dict[str, Any] | None:
        return self._test.outcome() if self._test else None
