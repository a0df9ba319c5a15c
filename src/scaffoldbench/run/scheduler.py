"""The pool of threads that run agents, retry infrastructure faults, and hand trials to grading."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from scaffoldbench.errors import FatalInfraError, InfraError, Interrupted
from scaffoldbench.experiment.arms import Arm
from scaffoldbench.experiment.plan import TrialGroup
from scaffoldbench.model.funding import Claim
from scaffoldbench.record.trial import Trial
from scaffoldbench.run.active_run import ActiveRun
from scaffoldbench.run.admission import Admission
from scaffoldbench.run.agent_setup import AgentSetup
from scaffoldbench.run.agents import run_agents
from scaffoldbench.run.environment_pool import EnvironmentPool
from scaffoldbench.run.grading_queue import GradingQueue
from scaffoldbench.run.retries import is_transient, with_retries
from scaffoldbench.run.setup_check import SetupCheck
from scaffoldbench.task.task import Task
from scaffoldbench.trial.context import TrialContext
from scaffoldbench.trial.result import TrialOutcome, never_started

# So many trials in a row that failed every retry, on so many tasks, mean an outage rather than bad luck.
_OUTAGE_TRIALS = 10
_OUTAGE_TASKS = 3


@dataclass(frozen=True)
class TaskWork:
    """What is left to do for one task."""

    task: Task
    to_grade: Sequence[Trial] = ()
    to_run: Sequence[TrialGroup] = ()

    @property
    def size(self) -> int:
        return len(self.to_grade) + sum(len(group.arms) for group in self.to_run)


def schedule(run: ActiveRun, work: Sequence[TaskWork], *, done: int, check_setup: bool = True) -> None:
    """Do the work in its order, and return when it is finished or stopped. `done` is for the progress bar."""
    uses = [(each.task, each.size) for each in work if each.size]
    if check_setup and (tasks_to_run := sum(bool(each.to_run) for each in work)):
        run = run.also_telling(SetupCheck(run, tasks_to_run).add)
    agents = AgentSetup([group for each in work for group in each.to_run], run.progress.note)
    several = {each.task.id for each in work if each.size - len(each.to_grade) > 1}
    environments = EnvironmentPool(
        uses, several, run.hosts, run.runner, run.cancellation, run.record_image, agents.install
    )
    widest = max((len(group.arms) for each in work for group in each.to_run), default=1)
    with (
        run.progress.live(done + sum(size for _, size in uses), done, run.budget),
        GradingQueue.open(run, environments) as grading,
        run.thread_pool(max(1, run.runner.workers // widest), "agent") as submit,
    ):
        admission = Admission(run, (group for each in work for group in each.to_run))
        scheduler = Scheduler(run, environments, grading, admission)
        for each in work:
            for trial in each.to_grade:
                submit(partial(scheduler.grade_stored, trial, each.task))
            for _ in each.to_run:
                submit(scheduler.run_next_group)


class Scheduler:
    """Runs each group of trials, and decides what happens after a fault."""

    def __init__(
        self, run: ActiveRun, environments: EnvironmentPool, grading: GradingQueue, admission: Admission
    ) -> None:
        self._run = run
        self._environments = environments
        self._grading = grading
        self._admission = admission
        self._failed_in_a_row: list[str] = []

    def grade_stored(self, trial: Trial, task: Task) -> None:
        self._run.cancellation.raise_if_draining()
        self._grading.submit(trial.without_spend(), task)

    def run_next_group(self) -> None:
        with self._admission.next_group() as (group, claims):
            self._run_group(group, claims)

    def _run_group(self, group: TrialGroup, claims: Mapping[str, Claim]) -> None:
        def attempt(may_retry: bool) -> None:
            nonlocal group
            with self._run.working_on(group):
                group = replace(group, arms=self._try(group, claims, may_retry))
            if group.arms:
                raise InfraError("Some arms need another try.")

        with_retries(attempt, self._run.runner, self._run.cancellation)

    def _try(self, group: TrialGroup, claims: Mapping[str, Claim], may_retry: bool) -> tuple[Arm, ...]:
        """Run the group's agents once, and return the arms that get another try."""
        run, task, prepared = self._run, group.task, None
        try:
            prepared = self._environments.get(task)
            run.cancellation.raise_if_draining()
            new_trial = partial(TrialContext.of, run.context, prepared)
            outcomes = run_agents(run, [new_trial(a, group.attempt, claims[a.info.id]) for a in group.arms])
        except (Interrupted, FatalInfraError):
            raise
        except Exception as error:
            outcomes = [never_started(group.key(arm), arm.info.label, error) for arm in group.arms]
        again = []
        for arm, outcome in zip(group.arms, outcomes, strict=True):
            if outcome.fault is None:
                self._failed_in_a_row.clear()
                self._admission.finished(claims[arm.info.id], outcome.trial)
                self._grading.submit(outcome.trial, task, prepared)
            elif prepared and may_retry and is_transient(outcome.fault):
                run.store.add(outcome.trial)
                run.progress.note(f"{task.id}: {outcome.trial.error} Trying again.")
                self._environments.invalidate(prepared)
                again.append(arm)
            else:
                if prepared or task.id not in self._failed_in_a_row:  # a missing image is one failure
                    self._consider_stopping(outcome)
                self._grading.results.record(outcome.trial, task)
        return tuple(again)

    def _consider_stopping(self, outcome: TrialOutcome) -> None:
        cancellation = self._run.cancellation
        if isinstance(outcome.fault, FatalInfraError):
            cancellation.cancel(str(outcome.fault))
        elif isinstance(outcome.fault, Interrupted):
            cancellation.drain(str(outcome.fault))
        else:
            self._failed_in_a_row.append(outcome.trial.task_id)
            failed = list(self._failed_in_a_row)
            if len(failed) >= _OUTAGE_TRIALS and len(set(failed)) >= _OUTAGE_TASKS:
                cancellation.drain(f"{len(failed)} trials in a row failed. The last: {outcome.trial.error}")
