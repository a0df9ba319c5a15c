"""The history of nightly runs: a JSONL file with one line per run, and the trends in it."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from statistics import fmean
from typing import Literal

import numpy as np
from pydantic import Field

from scaffoldbench.analysis.baseline import ArmResults, Results, TaskResult
from scaffoldbench.analysis.decline import DECLINE_ALPHA, WINDOWS, Decline, find_decline
from scaffoldbench.analysis.estimators import Estimate, Floats
from scaffoldbench.analysis.gate_result import Status
from scaffoldbench.analysis.reruns import Reruns
from scaffoldbench.analysis.summary import ArmSummary, summarise
from scaffoldbench.errors import InputError
from scaffoldbench.files import content_hash
from scaffoldbench.formatting import printable
from scaffoldbench.record.base import Record
from scaffoldbench.record.folder import Run, safe_name
from scaffoldbench.record.journal import Journal, read_journal
from scaffoldbench.record.model_names import without_price

HISTORY_VERSION = 1

NightStatus = Status | Literal["no_baseline"]

_LIKE_SIZE = 0.1


class ArmNight(Record):
    """One arm's results in one nightly run, without its reruns."""

    arm: str
    model: str
    measures_model: bool
    trials: int
    pass_at_1: Estimate | None
    k: int
    pass_hat_k: Estimate | None
    cost_per_trial_usd: float | None
    cache_rate_guessed: bool = False
    behaviour_hash: str = ""
    """Empty in a line of an earlier release, as are the fields below."""
    scaffold_hash: str = ""
    """Of its scaffold and its compaction."""
    tasks: dict[str, TaskResult] = Field(default_factory=dict)


class Night(Record):
    """One nightly run: a line of the history file."""

    format_version: int = HISTORY_VERSION
    at: datetime
    run: str
    """The run's folder, which may have been deleted since."""
    status: NightStatus
    spent_usd: float | None
    """With its reruns."""
    arms: list[ArmNight]
    baseline: tuple[str, ...] = ()
    """The runs that it was gated against."""


def history_file(experiment: str, results: Path = Path("results")) -> Path:
    return results / "history" / f"{safe_name(experiment)}.jsonl"


def add_to_history(path: Path, run: Run, status: NightStatus, baseline: tuple[str, ...] = ()) -> None:
    arms = map(_arm_night, summarise(run).arms, Results.of(run).arms)
    spend = Reruns.load(run.path).spend(run)
    night = Night(
        at=run.manifest.created_at,
        run=str(run.path),
        status=status,
        spent_usd=spend.total_usd if spend else run.spent_usd,
        arms=list(arms),
        baseline=baseline,
    )
    journal = Journal(path)
    try:
        journal.append(night)
    finally:
        journal.close()


def load_history(path: Path) -> list[Night]:
    """Load the nights, oldest first. If a run was resumed and has several lines, the last is used."""
    nights = read_journal(path, Night.model_validate_json) if path.exists() else []
    if any(night.format_version > HISTORY_VERSION for night in nights):
        raise InputError(f"{path} has a format newer than this scaffoldbench reads. Upgrade it.")
    latest = {(Path(night.run).name, night.at): night for night in nights}  # a path has many spellings
    return sorted(latest.values(), key=lambda night: night.at)


def night_of(run: Run) -> Night | None:
    """The run's line in the history, if `nightly` made it."""
    return next((night for night in history_of(run) if night.at == run.manifest.created_at), None)


def history_of(run: Run) -> list[Night]:
    """The history of a run's experiment: the one beside its folder, or else this project's if it is in it.

    A run must stay readable without it, so a damaged history is only a warning.
    """
    try:
        if (beside := history_file(run.manifest.name, run.path.resolve().parent)).exists():
            return load_history(beside)
        nights = load_history(history_file(run.manifest.name))
    except InputError as error:
        print(printable(f"Warning: the history is left out. {error}"), file=sys.stderr)
        return []
    return nights if any(night.at == run.manifest.created_at for night in nights) else []


def declines(nights: Sequence[Night], at: datetime, tolerance: float) -> list[Decline]:
    """The slow declines that lead up to the night of this time. `tolerance` is in points."""
    tonight = next((night for night in nights if night.at == at), None)
    arms = [arm for arm in tonight.arms if arm.measures_model and arm.pass_at_1] if tonight else []
    found = []
    for arm in arms:
        past = [each for night in nights if night.at <= at for each in night.arms if _is_same_arm(each, arm)]
        rates = _comparable_rates(past[-max(WINDOWS) :])
        found.append(find_decline(arm.arm, rates, tolerance / 100, DECLINE_ALPHA / len(arms)))
    return list(filter(None, found))


def _is_same_arm(past: ArmNight, tonight: ArmNight) -> bool:
    """Its scaffold may have changed, since many small changes are how a slow decline comes about."""
    return (past.arm, without_price(past.model)) == (tonight.arm, without_price(tonight.model))


def _comparable_rates(nights: Sequence[ArmNight]) -> Floats:
    """Each night's solve rate, such that adding or dropping tasks makes no trend."""
    if not all(night.tasks or not night.trials for night in nights):
        # With no results by task, a like number of trials is the only sign of like tasks.
        size = nights[-1].trials
        alike = (night for night in nights if abs(night.trials - size) <= size * _LIKE_SIZE)
        return np.array([night.pass_at_1.value for night in alike if night.pass_at_1])
    rates = [{(name, t.hash): t.solved / t.attempts for name, t in night.tasks.items()} for night in nights]
    by_task = defaultdict(list)
    for night in rates:
        for task, rate in night.items():
            by_task[task].append(rate)
    usual = {task: fmean(values) for task, values in by_task.items()}
    level = fmean(usual.values())
    return np.array([level + fmean(rate - usual[task] for task, rate in r.items()) for r in rates if r])


def _arm_night(arm: ArmSummary, results: ArmResults) -> ArmNight:
    largest_k, content = arm.rates[-1], results.info.unpriced_content
    return ArmNight(
        arm=arm.arm,
        model=arm.model,
        measures_model=arm.measures_model,
        trials=arm.trials,
        pass_at_1=arm.rates[0].pass_at_k,
        k=largest_k.k,
        pass_hat_k=largest_k.pass_hat_k if largest_k.tasks == arm.tasks else None,
        cost_per_trial_usd=arm.cost_per_trial_usd,
        cache_rate_guessed=arm.cache_rate_guessed,
        behaviour_hash=results.info.behaviour_hash,
        scaffold_hash=content_hash(content.get("scaffold"), content.get("compaction")),
        tasks=results.tasks,
    )
