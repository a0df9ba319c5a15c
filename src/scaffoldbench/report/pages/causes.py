"""Groups each arm's failed trials by cause, for the overview's bars and squares."""

from collections import defaultdict
from dataclasses import dataclass

from scaffoldbench.record.diagnosis import Cause
from scaffoldbench.record.folder import Run
from scaffoldbench.record.manifest import ArmInfo
from scaffoldbench.record.trial import Trial
from scaffoldbench.report.failures import MEANINGS, evidence_of

MAX_LISTED = 50
"""Trials of one arm and cause on a page that has no viewer behind it."""

# A letter as well as a colour, for readers who cannot tell the colours apart.
_LETTERS: dict[str, str] = {
    Cause.NO_PATCH: "N",
    Cause.PATCH_REJECTED: "R",
    Cause.DOES_NOT_BUILD: "D",
    Cause.NOT_FIXED: "F",
    Cause.BROKE_TESTS: "B",
    Cause.TESTS_HANG: "H",
    Cause.TAMPERED: "T",
    Cause.RESOURCE_LIMIT: "L",
    Cause.TESTS_DID_NOT_RUN: "X",
    Cause.RESULTS_UNREADABLE: "U",
    Cause.TESTS_FAILED: "E",
    Cause.UNDECIDED: "?",
}


@dataclass(frozen=True)
class CauseGroup:
    """One arm's trials that failed by one cause."""

    cause: str
    trials: list[Trial]

    @property
    def meaning(self) -> str:
        return MEANINGS.get(self.cause, "")

    @property
    def listed(self) -> list[tuple[Trial, str]]:
        return [(trial, evidence_of(trial)) for trial in self.trials[:MAX_LISTED]]


def cause_groups(run: Run, arm: ArmInfo) -> list[CauseGroup]:
    """The commonest cause first."""
    trials = defaultdict(list)
    for trial in sorted(run.trials_of(arm), key=lambda trial: trial.key):
        if trial.has_failed:
            trials[trial.cause or Cause.UNKNOWN.value].append(trial)
    return sorted((CauseGroup(*item) for item in trials.items()), key=lambda group: -len(group.trials))


def letter(cause: str | None) -> str:
    return _LETTERS.get(cause or "", "")


def cause_class(cause: str | None) -> str:
    """The CSS class of a cause's colour. An imported cause may be any text, and has none."""
    return f"by-{cause}" if cause in _LETTERS else ""
