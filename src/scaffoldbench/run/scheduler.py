"""Running the trials that a plan still lacks, and trying again after infrastructure faults."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from scaffoldbench.errors import FatalInfraError, Interrupted
from scaffoldbench.experiment.arms import Arm
from scaffoldbench.experiment.plan import Plan, TrialGroup
from scaffoldbench.model.budget import Budget
from scaffoldbench.record.trial import INFRA_ERROR, Trial
from scaffoldbench.run.environment_pool import retry_pauses
from scaffoldbench.run.grading_queue import Work, is_transient
from scaffoldbench.run.store import RunStore, already_paid
from scaffoldbench.trial.run import Played, Player, describe

# So many trials in a row that failed every retry, on so many tasks, mean an outage rather than bad luck.
_OUTAGE_TRIALS = 10
_OUTAGE_TASKS = 3


def missing_jobs(plan: Plan, store: RunStore) -> list[TrialGroup]:
    """Tasks that failed before go last, so that they cannot keep a resumed run from reaching the others."""
    troubled = {trial.task_id for trial in store.latest.values() if trial.status == "infra_error"}
    jobs = plan.jobs(skip={key for key in store.latest if store.is_graded(key)})
    # A sequential test goes through the tasks in the planned order, and would wait for them.
    return list(jobs) if plan.experiment.early_stop else sorted(jobs, key=lambda job: job.task.id in troubled)


class Scheduler:
    def __init__(self, work: Work, budget: Budget) -> None:
        self._work = work
        self._cancellation = work.cancellation
        self._player = Player(work.store.writer, budget, work.cancellation)
        self._failed_in_a_row: list[str] = []

    def run(self, jobs: Sequence[TrialGroup]) -> None:
        widest = max((len(job.arms) for job in jobs), default=1)
        at_once = max(1, self._work.runner.workers // widest)
        self._work.do((partial(self._do, job) for job in jobs), at_once)

    def _do(self, job: TrialGroup) -> None:
        self._cancellation.pause(0)
        arms: tuple[Arm, ...] = ()
        for arm in job.arms:
            if kept := self._work.store.awaiting_verdict(job.key(arm)):
                self._work.grade_soon(already_paid(kept), job.task)
            else:
                arms += (arm,)
        pauses = retry_pauses(self._work.runner)
        while arms:
            pause = next(pauses, None)
            with self._work.progress.working(len(arms)):
                arms = self._try(replace(job, arms=arms), may_retry=pause is not None)
            if arms:
                self._cancellation.pause(pause or 0)

    def _try(self, job: TrialGroup, *, may_retry: bool) -> tuple[Arm, ...]:
        """Run the job's agents once, and return the arms that deserve another try."""
        work, stage = self._work, None
        try:
            stage = work.stages.get(job.task)
            self._cancellation.pause(0)
            outcomes = self._player.play(job, stage)
        except (Interrupted, FatalInfraError):
            raise
        except Exception as error:
            outcomes = [Played(arm, _never_started(job, arm, error), error) for arm in job.arms]
        again = []
        for played in outcomes:
            if stage is None:
                if job.task.id not in self._failed_in_a_row:  # one image that is missing is one failure
                    self._consider_stopping(played)
                work.record(played.trial, job.task)
            elif played.fault is None:
                self._failed_in_a_row.clear()
                work.grade_soon(played.trial, job.task, stage)
            elif may_retry and is_transient(played.fault):
                work.store.add(played.trial)
                work.progress.note(f"{job.task.id}: {played.trial.error} Trying again.")
                work.stages.doubt(job.task, stage)
                again.append(played.arm)
            else:
                self._consider_stopping(played)
                work.record(played.trial, job.task)
        return tuple(again)

    def _consider_stopping(self, played: Played) -> None:
        if isinstance(played.fault, FatalInfraError):
            self._cancellation.cancel(str(played.fault))
        elif isinstance(played.fault, Interrupted):
            self._cancellation.drain(str(played.fault))
        else:
            self._failed_in_a_row.append(played.trial.task_id)
            failed = list(self._failed_in_a_row)
            if len(failed) >= _OUTAGE_TRIALS and len(set(failed)) >= _OUTAGE_TASKS:
                self._cancellation.drain(
                    f"{len(failed)} trials in a row failed. The last: {played.trial.error}"
                )


def _never_started(job: TrialGroup, arm: Arm, error: Exception) -> Trial:
    return Trial(
        **job.key(arm)._asdict(),
        arm=arm.info.label,
        status="infra_error",
        stop=INFRA_ERROR,
        error=describe(error),
        cost_usd=0.0,
        private_cost_usd=0.0,
        spent_usd=0.0,
        finished_at=time.time(),
    )
