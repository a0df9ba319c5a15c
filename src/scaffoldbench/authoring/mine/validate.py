"""Validates a candidate commit by running its tests with and without the fix."""

import threading
import time
from dataclasses import dataclass, field, replace
from typing import Any

from scaffoldbench.authoring.check import Check, check_task
from scaffoldbench.authoring.check_report import save_log
from scaffoldbench.authoring.mine.candidate import Candidate
from scaffoldbench.authoring.mine.draft import TaskDrafter
from scaffoldbench.authoring.mine.log import Dropped
from scaffoldbench.authoring.mine.settings import MiningSettings
from scaffoldbench.authoring.mine.statement import flags, request_for
from scaffoldbench.errors import FatalInfraError, InfraError, TrialEnded
from scaffoldbench.formatting import some
from scaffoldbench.model.budget import Budget
from scaffoldbench.model.ledger import Ledger
from scaffoldbench.model.protocol import Model
from scaffoldbench.model.rate_limiter import RateLimiter
from scaffoldbench.model.session import LiveSession
from scaffoldbench.record.events import Call
from scaffoldbench.record.manifest import Limits
from scaffoldbench.record.trace import TraceWriter
from scaffoldbench.record.usage import total_cost, total_usage
from scaffoldbench.task.environment import Environments
from scaffoldbench.task.recipe import Recipe
from scaffoldbench.task.task import Task


@dataclass
class ValidationResult:
    """The task, if the candidate passed validation, and what to log about it."""

    task: Task | None = None
    log_fields: dict[str, Any] = field(default_factory=dict)
    """Fields for the commit's `MiningEntry`."""


class CandidateValidator:
    """Builds a candidate's environment, derives its test lists and writes its statement. Thread-safe."""

    def __init__(
        self,
        settings: MiningSettings,
        environments: Environments,
        statement_model: Model | None,
        budget: Budget,
    ) -> None:
        self._repeats = settings.repeats
        self._environments = environments
        self._drafter = TaskDrafter(settings, environments)
        self._statement_model = statement_model
        self._budget = budget
        self._limiter = RateLimiter()
        self._cancelled = threading.Event()
        self._uninstallable: dict[tuple[str, ...], str] = {}

    def validate(self, candidate: Candidate) -> ValidationResult:
        result, started = ValidationResult(), time.monotonic()
        try:
            self._validate(result, candidate)
        except Dropped as dropped:
            result.log_fields |= {"outcome": dropped.outcome, "detail": dropped.detail}
        result.log_fields["seconds"] = round(time.monotonic() - started, 1)
        return result

    def cancel(self) -> None:
        self._cancelled.set()
        self._environments.close()

    def _validate(self, result: ValidationResult, candidate: Candidate) -> None:
        task, notes = self._drafter.draft(candidate)
        check = self._check(task)
        result.log_fields["notes"] = (*notes, *check.notes)
        if check.status != "sound":
            result.log_fields["output"] = str(save_log(check)) if check.output else ""
            if check.flaky_tests:
                flaky = some(check.flaky_tests, 3)
                raise Dropped(
                    "flaky", f"The fix affects only tests whose result or name varies between runs: {flaky}."
                )
            raise Dropped("flaky" if check.status == "flaky" else "unsound", check.reasons[0])
        task, model_flags = (
            self._rewrite_statement(check.task, self._statement_model, result)
            if self._statement_model
            else (check.task, [])
        )
        result.task = task
        result.log_fields |= {"outcome": "task", "task": task.id, "fingerprint": candidate.fingerprint}
        result.log_fields["flags"] = (*model_flags, *flags(task.statement, candidate))

    def _check(self, task: Task) -> Check:
        try:
            self._install_packages(task.recipe)
            return check_task(task, self._environments.prepare(task.recipe), repeats=self._repeats)
        except FatalInfraError:
            raise
        except InfraError as error:
            raise Dropped("environment", str(error)) from error
        finally:
            self._environments.release(task.recipe)

    def _install_packages(self, recipe: Recipe) -> None:
        """Install the packages as a separate step, so that a failure is remembered for later commits."""
        if recipe.pip in self._uninstallable:
            raise InfraError(self._uninstallable[recipe.pip])
        try:
            self._environments.prepare(recipe.model_copy(update={"source": None, "setup": (), "env": {}}))
        except InfraError as error:
            self._uninstallable[recipe.pip] = str(error)
            raise

    def _rewrite_statement(
        self, task: Task, statement_model: Model, result: ValidationResult
    ) -> tuple[Task, list[str]]:
        ledger = Ledger(Limits())
        trace = TraceWriter()
        session = LiveSession(statement_model, ledger, trace, self._budget, self._limiter, self._cancelled)
        try:
            reply = session.ask(request_for(task))
            statement = reply.message.text.strip() if reply.stop == "end" else ""
            why = f"its reply was {'empty' if reply.stop == 'end' else f'stopped by {reply.stop}'}"
        except TrialEnded as ended:
            statement, why = "", f"it was stopped by {ended.stop}"
        bills = [call.bill for call in trace.so_far().all(Call)]
        result.log_fields["usage"] = total_usage(bill.usage for bill in bills)
        result.log_fields["cost_usd"] = total_cost(bill.cost_usd for bill in bills)
        if statement:
            return replace(task, statement=statement), []
        return task, [f"is the commit's message: the model wrote none, as {why}"]
