"""Finds a pass to put beside a failed trial: the baseline's, or else another arm's or run's."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from scaffoldbench.analysis.pairing import counterparts, same_task
from scaffoldbench.analysis.stored_gate import stored_gate
from scaffoldbench.errors import InputError
from scaffoldbench.formatting import some
from scaffoldbench.record.trial import Trial
from scaffoldbench.report.pages.alignment import Alignment
from scaffoldbench.report.pages.catalogue import Catalogue, LoadedRun, NotFound
from scaffoldbench.report.pages.trajectory import Step, TrajectoryView
from scaffoldbench.report.run_list import ListedRun

MAX_RUNS_SEARCHED = 10
_MAX_CANDIDATES = 5
_RUN_NAME = re.compile(r".* of \d{4}-\d\d-\d\d [\d:]{8}", re.DOTALL)

Candidate = tuple[LoadedRun, Trial]


@dataclass(frozen=True)
class Pass:
    """A trial that solved the task."""

    run_name: str
    trial: Trial
    is_baseline: bool
    measures_model: bool
    parting: Step | None


@dataclass(frozen=True)
class Offer:
    """The best pass, if there is one, and why it is not the baseline's."""

    best: Pass | None = None
    notes: list[str] = field(default_factory=list)


def pass_for(catalogue: Catalogue, loaded: LoadedRun, failed: TrajectoryView) -> Offer:
    trial, gate = failed.trial, stored_gate(loaded.stored.path)
    # The gate of a built-in model can have a baseline that is no run.
    names = [name for name in gate.baseline if _RUN_NAME.fullmatch(name)] if gate else []
    notes = []
    if names:
        listed = [run for run in catalogue.listed() if run.baseline_name in names]
        found = (
            (other, passed)
            for other in _loaded(catalogue, listed)
            for passed in _passes(other, trial)
            if passed.arm_id in _same_arms(loaded, trial, other)
        )
        if best := _closest(failed, found, is_baseline=True):
            return Offer(best)
        if listed:
            notes.append("This arm has no pass of this task in the baseline's runs that are here.")
        if gone := [name for name in names if name not in {run.baseline_name for run in listed}]:
            notes.append(f"The baseline's {some(gone, 3)} is not in this folder. It may have been deleted.")
    own = [passed for passed in _passes(loaded, trial) if passed.folder]
    own.sort(key=lambda passed: passed.arm_id != trial.arm_id)
    best = _closest(failed, ((loaded, passed) for passed in own))
    return Offer(best or _closest(failed, _elsewhere(catalogue, loaded, trial)), notes)


def _elsewhere(catalogue: Catalogue, loaded: LoadedRun, trial: Trial) -> Iterator[Candidate]:
    """From the first run that has any. Real models come first, then the same experiment, then the newest."""
    others = [run for run in catalogue.listed() if run.folder != loaded.name and run.trials_graded]
    name = loaded.stored.manifest.name
    others.sort(key=lambda run: (not any(arm.measures_model for arm in run.arms), run.name != name))
    for other in _loaded(catalogue, others[:MAX_RUNS_SEARCHED]):
        if passes := [passed for passed in _passes(other, trial) if passed.folder]:
            same = _same_arms(loaded, trial, other)
            yield from ((other, passed) for passed in sorted(passes, key=lambda p: p.arm_id not in same))
            return


def _loaded(catalogue: Catalogue, runs: Sequence[ListedRun]) -> Iterator[LoadedRun]:
    for run in runs:
        with suppress(InputError, NotFound):  # it has changed since it was listed
            yield catalogue.load(run.folder)


def _passes(loaded: LoadedRun, failed: Trial) -> list[Trial]:
    return [
        trial
        for trial in loaded.stored.trials
        if trial.resolved and trial.task_id == failed.task_id and same_task(trial.task_hash, failed.task_hash)
    ]


def _same_arms(loaded: LoadedRun, trial: Trial, other: LoadedRun) -> set[str]:
    ours, theirs = loaded.stored.manifest.arms, other.stored.manifest.arms
    return {theirs[old].id for old, new in counterparts(theirs, ours) if ours[new].id == trial.arm_id}


def _closest(
    failed: TrajectoryView, candidates: Iterator[Candidate], *, is_baseline: bool = False
) -> Pass | None:
    """The one that shares the longest start with the failure. A flagged pass is the last choice."""
    ranked = []
    for loaded, trial in islice(candidates, _MAX_CANDIDATES):
        with suppress(InputError):  # a damaged trace
            alignment = Alignment.of(failed, TrajectoryView(loaded.stored, trial))
            is_real = any(a.measures_model for a in loaded.stored.manifest.arms if a.id == trial.arm_id)
            found = Pass(loaded.name, trial, is_baseline, is_real, alignment.parting)
            ranked.append(((not trial.flags, is_real, alignment.shared), found))
    return max(ranked, key=lambda each: each[0])[1] if ranked else None
