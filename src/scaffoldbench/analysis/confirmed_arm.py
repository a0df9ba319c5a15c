"""Applying the tests of `confirmation_checks.py` to one arm of a stored night and its stored reruns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Literal

from scaffoldbench.analysis.baseline import ArmResults, Results, TaskResult, pool_tasks
from scaffoldbench.analysis.checks import HypothesisTest, Tests, matching, threshold
from scaffoldbench.analysis.confirmation_checks import (
    baseline_checks,
    control_checks,
    screening_checks,
    suspect_tasks,
)
from scaffoldbench.analysis.gate_result import Confirmation, RerunCheck
from scaffoldbench.analysis.pairing import Paired, Pairing, Side, same_task
from scaffoldbench.analysis.reruns import Control
from scaffoldbench.analysis.settings import GateRules
from scaffoldbench.record.folder import Run


@dataclass(frozen=True)
class ConfirmedArm:
    """One arm of a night whose reruns decide, before or after they have run."""

    pairing: Pairing
    control: Control
    reruns: Run | None
    rules: GateRules
    attempts: int

    def screen(self, candidate: Side) -> list[HypothesisTest]:
        night = replace(self.pairing.numbers, candidate=candidate)
        return screening_checks(night, self._usual, self.rules)

    @cached_property
    def suspect_checks(self) -> list[HypothesisTest]:
        return [test for test in self.screen(self.pairing.numbers.candidate) if test.alarm]

    @property
    def has_control(self) -> bool:
        lacking = len(self.pairing.task_ids) - len(self._earlier)
        return self.control.rerun or (
            bool(self._earlier) and self._is_few(lacking, len(self.pairing.task_ids))
        )

    @cached_property
    def tasks(self) -> list[str]:
        """Those to run again."""
        if not self.suspect_checks:
            return []
        if not self.has_control:
            return list(self.pairing.task_ids)
        return list(compress(self.pairing.task_ids, suspect_tasks(self.pairing.numbers, self.suspect_checks)))

    @property
    def shortfall(self) -> str:
        """Why the reruns cannot decide, if they are needed and cannot."""
        sides = [self._candidate_reruns, *[self._control_reruns] * self.control.rerun]
        planned = len(self.tasks) * self.attempts
        missing = [planned - sum(min(t.attempts, self.attempts) for t in side.values()) for side in sides]
        if all(self._is_few(count, planned) for count in missing) and (all(sides) or not self.tasks):
            return ""
        return self.control.obstacle or (
            f"{sum(missing):,} of {planned * len(sides):,} reruns have no verdict. Resume the night."
        )

    def with_all_trials(self) -> Pairing:
        """The baseline and the control against the night and its reruns, for naming the tasks at fault."""
        old, new = self.pairing.baseline, self.pairing.candidate
        return Pairing.of(
            old.plus(self._earlier).plus(self._control_reruns), new.plus(self._candidate_reruns)
        )

    def result(self, alpha: float) -> Confirmation:
        return Confirmation(
            earlier_nights=self.control.nights,
            control_rerun=self.control.rerun,
            has_control=self.has_control,
            tasks=self.tasks,
            attempts=self.attempts,
            checks=list(self._decide(alpha)) if self.tasks and not self.shortfall else [],
        )

    def _decide(self, alpha: float) -> Iterator[RerunCheck]:
        night, has_control = self.pairing.numbers, self.has_control
        control = pool_tasks(self._earlier, self._control_reruns)
        if has_control and (shared := [task for task in self._candidate_reruns if task in control]):
            old, new = (
                Side.of([side[task] for task in shared]) for side in (control, self._candidate_reruns)
            )
            # The tolerance is a share of all the tasks, and those that neither side solved have not fallen.
            tolerance = self.rules.tolerance * len(self.pairing.task_ids) / len(self.tasks)
            rules = self.rules.model_copy(update={"tolerance": tolerance})
            yield from self._checks(
                "control",
                new,
                lambda side: control_checks(Paired(old, side), rules, alpha, night.k),
            )
        yield from self._checks(
            "baseline",
            self._side(self.pairing.candidate.plus(self._candidate_reruns)),
            lambda side: baseline_checks(night, side, self.rules, alpha, has_control=has_control),
        )

    def _checks(
        self, against: Literal["control", "baseline"], side: Side, tests: Tests
    ) -> Iterator[RerunCheck]:
        found = list(tests(side))
        for test in filter(None, (matching(found, suspect.metric) for suspect in self.suspect_checks)):
            yield RerunCheck(
                against=against,
                metric=test.metric,
                k=test.k,
                baseline=test.baseline.mean(),
                candidate=test.candidate.mean(),
                p_value=float(test.p_value),
                level=test.level,
                regressed=bool(test.alarm),
                culprits=[],
                threshold=threshold(side, tests, test.metric),
            )

    @cached_property
    def _usual(self) -> Side:
        return self._side(self.pairing.baseline.plus(self._earlier))

    @cached_property
    def _earlier(self) -> dict[str, TaskResult]:
        return as_in_night(self.control.tasks, self.pairing)

    @cached_property
    def _candidate_reruns(self) -> dict[str, TaskResult]:
        return self._reruns_of(self.pairing.candidate)

    @cached_property
    def _control_reruns(self) -> dict[str, TaskResult]:
        return self._reruns_of(self.pairing.baseline) if self.control.rerun else {}

    def _reruns_of(self, arm: ArmResults) -> dict[str, TaskResult]:
        stored = Results.of(self.reruns).arms if self.reruns else ()
        found = as_in_night(next((a.tasks for a in stored if a.info.id == arm.info.id), {}), self.pairing)
        return {task: found[task] for task in self.tasks if task in found}

    def _side(self, arm: ArmResults) -> Side:
        return Side.of([arm.tasks[task] for task in self.pairing.task_ids])

    def _is_few(self, missing: int, planned: int) -> bool:
        return missing * 100 <= planned * self.rules.max_missing


def as_in_night(results: Mapping[str, TaskResult], pairing: Pairing) -> dict[str, TaskResult]:
    """Those results that are of the paired tasks, in the versions that the night has."""
    tonight = pairing.candidate.tasks
    return {
        task: results[task]
        for task in pairing.task_ids
        if task in results and same_task(results[task].hash, tonight[task].hash)
    }
