"""Baselines: one or more runs reduced to a few numbers for each arm and task, and their files."""

import json
import math
import shlex
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, Self

from pydantic import Field, FiniteFloat, NonNegativeInt, model_validator

from scaffoldbench.analysis.stored_diagnosis import with_diagnoses
from scaffoldbench.analysis.summary import graded, missing_trials, useful_usage
from scaffoldbench.config import suggest, validate
from scaffoldbench.errors import InputError
from scaffoldbench.files import parse_json, read_text, write_atomically
from scaffoldbench.model.price_records import rests_on_guess
from scaffoldbench.record.base import Record
from scaffoldbench.record.folder import Run, safe_name
from scaffoldbench.record.manifest import ArmInfo, TaskInfo
from scaffoldbench.record.model_names import without_price
from scaffoldbench.record.trial import Trial
from scaffoldbench.record.usage import total_usage

BASELINE_VERSION = 1
MAX_BASELINE_BYTES = 256 << 20

Measure = Literal["private_cost", "cost", "tokens"]

_SMALLEST_FOR_LOG = 1e-6


class TaskResult(Record):
    """One arm's graded trials of one task."""

    hash: str = ""
    attempts: int = Field(gt=0, le=1_000_000_000)
    solved: int = Field(ge=0)
    spend: dict[Measure, tuple[FiniteFloat, FiniteFloat]] = Field(default_factory=dict)
    """For each measure known of every attempt: its mean, and the mean of its logarithm."""
    causes: dict[str, NonNegativeInt] = Field(default_factory=dict)
    """The failed attempts, by cause. A baseline that was set by an earlier release has none."""

    @model_validator(mode="after")
    def _solved_were_attempted(self) -> Self:
        if self.solved > self.attempts:
            raise ValueError("more are solved than were attempted. Set the baseline again.")
        return self

    @classmethod
    def of(cls, trials: Sequence[Trial]) -> Self:
        measures: dict[Measure, list[float | None]] = {
            "private_cost": [trial.private_cost_usd for trial in trials],
            "cost": [trial.cost_usd for trial in trials],
            "tokens": [useful_usage(trial).total for trial in trials],
        }
        spend = {}
        for measure, values in measures.items():
            known = [value for value in values if value is not None]
            if len(known) == len(values):
                logs = [math.log(max(value, _SMALLEST_FOR_LOG)) for value in known]
                spend[measure] = round(fmean(known), 9), round(fmean(logs), 6)
        solved = sum(trial.resolved is True for trial in trials)
        causes = Counter(sorted(trial.cause for trial in trials if trial.cause))
        return cls(hash=trials[0].task_hash, attempts=len(trials), solved=solved, spend=spend, causes=causes)

    def plus(self, other: "TaskResult") -> "TaskResult":
        """The trials of both, pooled."""
        attempts = self.attempts + other.attempts

        def mean(ours: float, theirs: float) -> float:
            return (ours * self.attempts + theirs * other.attempts) / attempts

        spend = {
            measure: (mean(ours[0], theirs[0]), mean(ours[1], theirs[1]))
            for measure, ours in self.spend.items()
            if (theirs := other.spend.get(measure))
        }
        solved, causes = self.solved + other.solved, Counter(self.causes) + Counter(other.causes)
        return TaskResult(hash=self.hash, attempts=attempts, solved=solved, spend=spend, causes=causes)


class ArmResults(Record):
    """One arm's results, by task."""

    info: ArmInfo
    not_counted: int = 0
    """Planned trials with no verdict."""
    usage_estimated: bool = False
    cache_rate_guessed: bool | None = None
    """`None` in a baseline that an earlier release set."""
    tasks: dict[str, TaskResult]
    """Those with a graded trial, in the planned order."""

    @property
    def graded(self) -> int:
        """The number of trials with a verdict."""
        return sum(task.attempts for task in self.tasks.values())

    @property
    def rests_on_guess(self) -> bool:
        return rests_on_guess(self.info, None) if self.cache_rate_guessed is None else self.cache_rate_guessed

    def plus(self, more: Mapping[str, TaskResult]) -> Self:
        """With further trials of the tasks that it has."""
        tasks = {name: task.plus(more[name]) if name in more else task for name, task in self.tasks.items()}
        return self.model_copy(update={"tasks": tasks})


class Results(Record):
    """The content of a baseline file. `compare` and `gate` reduce a run to this too."""

    format_version: int = BASELINE_VERSION
    runs: tuple[str, ...]
    """Each run's name and time."""
    limits: dict[str, Any] = Field(default_factory=dict)
    runner: dict[str, Any] = Field(default_factory=dict)
    versions: dict[str, str] = Field(default_factory=dict)
    images: dict[str, str] = Field(default_factory=dict)
    stopped_early: bool = False
    chosen_by_id: tuple[str, ...] = ()
    regressed_runs: tuple[str, ...] = ()
    """Those of `runs` that had failed the gate, if they were pooled with others that had not."""
    arms: tuple[ArmResults, ...] = Field(min_length=1)

    @classmethod
    def of(cls, *runs: Run) -> Self:
        """One run, or several pooled. Where they differ in a task or a setting, the newest is used."""
        runs = tuple(sorted(map(with_diagnoses, runs), key=lambda run: run.manifest.created_at))
        newest = runs[-1].manifest
        tasks = {task.id: task for run in runs for task in _usable_tasks(run)}
        return cls(
            runs=tuple(map(run_name, runs)),
            limits=newest.limits,
            runner=newest.runner,
            versions=newest.versions,
            images={task.id: task.image_id for task in tasks.values() if task.image_id},
            stopped_early=any(run.manifest.stopped_early for run in runs),
            chosen_by_id=tuple(sorted({task_id for run in runs for task_id in run.manifest.chosen_by_id})),
            arms=tuple(_pool(members, list(tasks.values())) for members in _same_arms(runs)),
        )

    def arm(self, label: str) -> ArmResults:
        return self.arms[arm_index([arm.info for arm in self.arms], label)]


def arm_index(arms: Sequence[ArmInfo], label: str) -> int:
    labels = [arm.label for arm in arms]
    if label not in labels:
        raise InputError(f"There is no arm `{label}` to use as the baseline. {suggest(label, labels)}")
    return labels.index(label)


def arm_keys(*runs: Sequence[ArmInfo]) -> list[list[tuple[str, ...]]]:
    """For each arm of each run, what it has in common with its counterparts in the others."""
    if all(len(arms) == 1 for arms in runs):
        return [[()] for _ in runs]
    # An imported table can tell two arms apart by their labels alone.
    shared = {names for arms in runs for names, n in Counter(arm.names for arm in arms).items() if n > 1}
    return [[(*arm.names, arm.label) if arm.names in shared else arm.names for arm in arms] for arms in runs]


def pool_tasks(*parts: Mapping[str, TaskResult]) -> dict[str, TaskResult]:
    """The results of all the parts, pooled by task. The parts must hold one version of each."""
    pooled: dict[str, TaskResult] = {}
    for part in parts:
        pooled |= {name: pooled[name].plus(task) if name in pooled else task for name, task in part.items()}
    return pooled


def baseline_file(experiment: str) -> Path:
    return Path("results", "baselines", f"{safe_name(experiment)}.json")


def run_name(run: Run) -> str:
    return f"{run.manifest.name} of {run.manifest.created_at:%Y-%m-%d %H:%M:%S}"


def baseline_of(runs: Sequence[Run]) -> Results:
    """The runs pooled, unless they would mislead as a baseline."""
    seen: dict[object, Path] = {}
    for run in runs:
        if run.manifest.stopped_early:
            raise InputError(f"{run.path} stopped early, which biases it. Use a run that went to its end.")
        if not graded(run.trials):
            raise InputError(f"{run.path} has no graded trial. Resume it, or use another run.")
        if (identity := (run.manifest.name, run.manifest.created_at)) in seen:
            raise InputError(f"{run.path} is the same run as {seen[identity]}. Name it once.")
        seen[identity] = run.path
    if len({frozenset(without_price(arm.model) for arm in run.manifest.arms) for run in runs}) > 1:
        raise InputError(
            f"{', '.join(map(str, seen.values()))} used different models. Pool one model's runs."
        )
    return Results.of(*runs)


def load_baseline(path: Path) -> Results:
    """From a baseline file, or straight from a run's folder."""
    if path.is_dir():
        return baseline_of([Run.load(path)])
    remedy = f"Set it with: scaffoldbench baseline RUN --out {shlex.quote(str(path))}"
    if not path.exists():
        raise InputError(f"There is no baseline at {path}. {remedy}")
    data = parse_json(read_text(path, limit=MAX_BASELINE_BYTES), path)
    if not isinstance(data, dict) or "runs" not in data:
        raise InputError(f"{path} is not a baseline. Name a baseline file or a run's folder.")
    if isinstance(version := data.get("format_version"), int) and version > BASELINE_VERSION:
        raise InputError(f"{path} has format {version}, newer than this scaffoldbench reads. Upgrade it.")
    return validate(Results, data, path)


def save_baseline(baseline: Results, path: Path) -> None:
    try:
        write_atomically(path, (_json_with_a_line_a_task(baseline.model_dump(mode="json")) + "\n").encode())
    except OSError as error:
        raise InputError(f"{path} cannot be written ({error.strerror}). Name a file with --out.") from error


def _json_with_a_line_a_task(value: Any, indent: str = "") -> str:
    """A baseline is committed, so its diff should show which tasks moved."""
    inner = indent + " "
    if isinstance(value, dict) and value and not {"solved", "label"} & value.keys():
        lines = [f"{json.dumps(key)}: {_json_with_a_line_a_task(item, inner)}" for key, item in value.items()]
        brackets = "{}"
    elif isinstance(value, list) and value:
        lines, brackets = [_json_with_a_line_a_task(item, inner) for item in value], "[]"
    else:
        return json.dumps(value)
    return f"{brackets[0]}\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}{brackets[1]}"


def _usable_tasks(run: Run) -> Sequence[TaskInfo]:
    # Of the tasks after an early stop only the quick ones finished, and speed correlates with the outcome.
    stopped = run.manifest.stopped_early
    return [task for task in run.manifest.tasks if not stopped or task.id in stopped["task_ids"]]


def _same_arms(runs: Sequence[Run]) -> list[list[tuple[Run, ArmInfo]]]:
    groups: dict[object, list[tuple[Run, ArmInfo]]] = defaultdict(list)
    for run, keys in zip(runs, arm_keys(*(run.manifest.arms for run in runs)), strict=True):
        for arm, key in zip(run.manifest.arms, keys, strict=True):
            groups[arm.id if len(runs) == 1 else key].append((run, arm))
    return list(groups.values())


def _pool(members: Sequence[tuple[Run, ArmInfo]], tasks: Sequence[TaskInfo]) -> ArmResults:
    by_task: dict[tuple[str, str], list[Trial]] = defaultdict(list)
    not_counted, guessed = 0, False
    for run, arm in members:
        trials = run.trials_of(arm)
        counted = graded(trials)
        not_counted += len(trials) - len(counted) + missing_trials(run, trials)
        guessed |= rests_on_guess(arm, total_usage(trial.usage for trial in counted))
        for trial in counted:
            by_task[trial.task_id, trial.task_hash].append(trial)
    results = {task.id: TaskResult.of(found) for task in tasks if (found := by_task[task.id, task.hash])}
    estimated = any(trial.usage_estimated for trials in by_task.values() for trial in trials)
    return ArmResults(
        info=members[-1][1],
        not_counted=not_counted,
        usage_estimated=estimated,
        cache_rate_guessed=guessed,
        tasks=results,
    )
