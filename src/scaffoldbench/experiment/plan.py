"""`Plan`: the tasks, arms and trials of an experiment, with all input checked."""

import platform
import random
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Self

from scaffoldbench.config import validate
from scaffoldbench.errors import InputError
from scaffoldbench.experiment.arms import Arm, arms_of
from scaffoldbench.experiment.chosen import chosen_by_id
from scaffoldbench.experiment.experiment import Experiment
from scaffoldbench.experiment.runner import RunnerSettings, load_runner
from scaffoldbench.grading.choose import check_verifiers
from scaffoldbench.model.price_records import with_price_records
from scaffoldbench.model.prices import is_priced, reload_prices
from scaffoldbench.model.settings import settings_of
from scaffoldbench.record.folder import recorded_commits
from scaffoldbench.record.manifest import MAX_TRIALS, Manifest
from scaffoldbench.record.model_names import NOTHING, REFERENCE
from scaffoldbench.record.trial import TrialKey
from scaffoldbench.task.git_suite import at_commit, commits_of
from scaffoldbench.task.load import load_tasks
from scaffoldbench.task.task import Task

_RECORDED_PACKAGES = ("scaffoldbench", "anthropic", "openai", "docker", "swebench", "genai-prices")


@dataclass(frozen=True)
class TrialGroup:
    """One attempt at one task: by one arm, or by several that share their opening steps."""

    task: Task
    attempt: int
    arms: tuple[Arm, ...]

    def key(self, arm: Arm) -> TrialKey:
        return TrialKey(self.task.id, self.task.hash, arm.info.id, self.attempt)


@dataclass(frozen=True)
class Plan:
    """An experiment with its runner, tasks and arms loaded."""

    experiment: Experiment
    runner: RunnerSettings
    tasks: Sequence[Task]
    arms: Sequence[Arm]
    task_commits: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, experiment: Experiment, *, workers: int | None = None, out: Path | None = None) -> Self:
        """Everything that can be wrong with the input is found here, before anything is spent.

        If `out` holds a run, a git address means the commit that it meant there.
        """
        reload_prices()
        runner = load_runner(experiment.runner)
        if workers is not None:
            runner = validate(RunnerSettings, {**dict(runner), "workers": workers}, "options")
        commits = commits_of(experiment.tasks, recorded_commits(out))
        tasks = load_tasks(at_commit(experiment.tasks, commits), experiment.select)
        check_verifiers(tasks)
        if experiment.early_stop:
            # A sequential test needs an order that has nothing to do with the outcomes.
            random.Random(experiment.select.seed).shuffle(tasks)
        arms = arms_of(experiment, tasks, keys_are_remote=bool(runner.dask))
        plan = cls(experiment, runner, tasks, arms, commits)
        if plan.size > MAX_TRIALS:
            raise InputError(
                f"That is {plan.size:,} trials; a run holds {MAX_TRIALS:,}. Split the experiment."
            )
        return plan

    @property
    def size(self) -> int:
        return len(self.tasks) * len(self.arms) * self.experiment.k

    @property
    def real_models(self) -> list[str]:
        return list(dict.fromkeys(spec for arm in self.arms for spec in arm.real_models))

    @property
    def unpriced_models(self) -> list[str]:
        """The providers' models, summarisers included, for which no limit on cost can hold."""
        billed = (spec for arm in self.arms if arm.model.is_real for spec in arm.info.billed_models)
        return [spec for spec in dict.fromkeys(billed) if settings_of(spec) and not is_priced(spec)]

    @property
    def needs_isolation(self) -> bool:
        """Whether a model's commands will run, as they do in a replay too."""
        return any(arm.model.spec not in (REFERENCE, NOTHING) for arm in self.arms)

    def trial_keys(self) -> set[TrialKey]:
        return {group.key(arm) for group in self.groups() for arm in group.arms}

    def groups(self, skip: Container[TrialKey] = ()) -> Iterator[TrialGroup]:
        """Task by task, so that an image is needed only for a while. Arms take turns to go first."""
        sharing, alone = self._sharing_arms(), [(arm,) for arm in self.arms]
        for index, task in enumerate(self.tasks):
            # Other verifiers may judge running processes, which a snapshot would lose.
            turns = sharing if task.tests.judges_patch and not task.verifier else alone
            for attempt in range(self.experiment.k):
                first = (index + attempt) % len(turns)
                for together in turns[first:] + turns[:first]:
                    whole = TrialGroup(task, attempt, together)
                    if arms := tuple(arm for arm in together if whole.key(arm) not in skip):
                        yield TrialGroup(task, attempt, arms)

    def manifest(self) -> Manifest:
        return Manifest(
            name=self.experiment.name,
            k=self.experiment.k,
            arms=tuple(with_price_records(arm.info) for arm in self.arms),
            tasks=tuple(task.info() for task in self.tasks),
            chosen_by_id=chosen_by_id(
                self.experiment.tasks, self.experiment.select, (t.id for t in self.tasks)
            ),
            task_commits=self.task_commits,
            experiment=self.experiment.model_dump(mode="json"),
            limits=self.experiment.limits.model_dump(),
            runner=self.runner.model_dump(mode="json", exclude={"description"}),
            versions=versions(),
        )

    def _sharing_arms(self) -> list[tuple[Arm, ...]]:
        groups: dict[object, tuple[Arm, ...]] = {}
        for arm in self.arms:
            key = (arm.info.model, arm.info.scaffold) if self.experiment.share_prefix else arm.info.id
            groups[key] = (*groups.get(key, ()), arm)
        return list(groups.values())


def versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in _RECORDED_PACKAGES}}
