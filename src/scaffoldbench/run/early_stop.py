"""Ending a run as soon as a sequential test has decided."""

import threading
from typing import Any

from scaffoldbench.analysis.settings import EarlyStop
from scaffoldbench.cancellation import Cancellation
from scaffoldbench.record.manifest import Manifest
from scaffoldbench.record.trial import Trial


class EarlyStopper:
    """With no settings, it never stops anything."""

    def __init__(self, settings: EarlyStop | None, planned: Manifest, cancellation: Cancellation) -> None:
        self._test = None
        if settings:
            from scaffoldbench.analysis.sequential import SequentialTest

            self._test = SequentialTest(settings, planned)
        self._cancellation = cancellation
        self._lock = threading.Lock()

    def add(self, trial: Trial) -> None:
        if self._test:
            with self._lock:
                self._test.add(trial)
            if self._test.decided:
                self._cancellation.drain("The sequential test has decided.")

    def outcome(self) -> dict[str, Any] | None:
        return self._test.outcome() if self._test else None
