"""Validates a candidate commit by running its tests with and without the fix."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from scaffoldbench.authoring.check import Check, check_task
from scaffoldbench.authoring.check_report import save_log
from scaffoldbench.authoring.ecosystems.base import NoTests, Undetected
from scaffoldbench.authoring.mine import rescue
from scaffoldbench.authoring.mine.candidate import Candidate
from scaffoldbench.authoring.mine.draft import TaskDrafter
from scaffoldbench.authoring.mine.fairness.partial_fix import weak_test_flags
from scaffoldbench.authoring.mine.fairness.review import review
from scaffoldbench.authoring.mine.issues import Issues
from scaffoldbench.authoring.mine.log import Dropped
from scaffoldbench.authoring.mine.settings import MiningSettings
from scaffoldbench.authoring.mine.statement import flags, from_issues, request_for, with_report
from scaffoldbench.errors import FatalInfraError, InfraError, TrialEnded
from scaffoldbench.files import content_hash
from scaffoldbench.formatting import some
from scaffoldbench.grading.command import CommandVerifier
from scaffoldbench.grading.log_errors import Log
from scaffoldbench.grading.results import not_passed
from scaffoldbench.model.budget import Budget
from scaffoldbench.model.ledger import Ledger
from scaffoldbench.model.protocol import Model
from scaffoldbench.model.rate_limiter import RateLimiter
from scaffoldbench.model.session import LiveSession
from scaffoldbench.record.events import Call
from scaffoldbench.record.manifest import Limits
from scaffoldbench.record.trace import TraceWriter
from scaffoldbench.record.usage import total_cost, total_usage
from scaffoldbench.task.dependencies import FetchFailed
from scaffoldbench.task.environment import Environment, Environments
from scaffoldbench.task.recipe import Recipe
from scaffoldbench.task.task import Task

_PACKAGES = ("image", "dockerfile", "apt", "conda", "pip")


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
        issues: Issues | None = None,
    ) -> None:
        self._repeats = settings.repeats
        self._environments = environments
        self._drafter = TaskDrafter(settings, environments)
        self._statement_model = statement_model
        self._budget = budget
        self._issues = issues
        self._limiter = RateLimiter()
        self._cancelled = threading.Event()
        self._uninstallable: dict[str, InfraError] = {}

    def validate(self, candidate: Candidate, progress: Callable[[str], None]) -> ValidationResult:
        result, started = ValidationResult(), time.monotonic()
        try:
            self._validate(result, candidate, progress)
        except Dropped as dropped:
            result.log_fields |= dropped.log_fields
        result.log_fields["seconds"] = round(time.monotonic() - started, 1)
        return result

    def cancel(self) -> None:
        self._cancelled.set()
        self._environments.close()

    def _validate(
        self, result: ValidationResult, candidate: Candidate, progress: Callable[[str], None]
    ) -> None:
        try:
            check = self._check(result, candidate, progress)
        except Undetected as error:
            raise Dropped("undetected", str(error)) from error
        except NoTests as error:
            raise Dropped("no_tests", "It leaves no test file that can be run.") from error
        issues = self._issues.resolved_by(candidate.commit) if self._issues else []
        report, model_flags = from_issues(issues), list[str]()
        task = replace(check.task, statement=with_report(report, check.task.statement, candidate))
        if self._statement_model:
            progress("writing its statement")
            task, model_flags = self._rewrite_statement(task, self._statement_model, result)
        errors = "\n".join(error.message for error in Log(check.unfixed_output).errors)
        found = review(task, candidate, errors)
        result.task = found.applied_to(task)
        result.log_fields |= {"outcome": "task", "task": task.id, "fingerprint": candidate.fingerprint}
        of_statement = (*model_flags, *flags(task.statement, candidate, report))
        result.log_fields["flags"] = (*of_statement, *found.flags, *result.log_fields["flags"])
        result.log_fields["issues"] = tuple(issue.number for issue in issues)
        if left_out := sorted(found.left_out):
            private = sorted({name for names in found.left_out.values() for name in names})
            note = f"Left out of the lists, for reading the private {some(private, 5)}: {some(left_out, 5)}."
            result.log_fields |= {"left_out": tuple(left_out), "notes": (*result.log_fields["notes"], note)}

    def _check(
        self, result: ValidationResult, candidate: Candidate, progress: Callable[[str], None]
    ) -> Check:
        """The check of the first draft whose environment can be built, if it is sound."""
        errors: list[InfraError] = []
        progress(" ".join(filter(None, ("building its", candidate.ecosystem.name, "environment"))))
        for task, note in self._drafter.drafts(candidate):
            environment = None
            try:
                if errors:
                    progress(note)
                environment = self._build(task.recipe, candidate)
                check = check_task(task, environment, repeats=self._repeats, progress=progress)
                if check.status == "sound":
                    passes = partial(_passes, check.task, environment)
                    result.log_fields["flags"] = weak_test_flags(candidate, passes)
            except FatalInfraError:
                raise
            except InfraError as error:
                errors.append(error)
                if environment:  # it was built, so no other draft is needed
                    break
                continue
            finally:
                self._environments.release(task.recipe)
            result.log_fields["notes"] = (*filter(None, [note]), *check.notes)
            if check.status == "sound":
                return check
            result.log_fields["output"] = str(save_log(check)) if check.output else ""
            if errors and check.status == "broken" and not check.passes_unfixed:
                break  # with the real dependencies, it may be sound
            raise rescue.unsound(check, candidate)
        raise rescue.unbuilt(errors[0])

    def _build(self, recipe: Recipe, candidate: Candidate) -> Environment:
        """What commits share is built first, and a failure there is remembered for later commits."""
        packages = Recipe(**{key: getattr(recipe, key) for key in _PACKAGES})
        step, tree = recipe.dependencies, candidate.change.before
        manifests = (tree.read(path) for path in sorted(tree.paths) if step and step.is_manifest(path))
        fetched = content_hash(packages.hash, step and step.command, recipe.manifest_patch, *manifests)
        for key, part, kind in ((packages.hash, packages, InfraError), (fetched, recipe, FetchFailed)):
            if key in self._uninstallable:
                raise self._uninstallable[key]
            try:
                environment = self._environments.prepare(part)
            except kind as error:
                self._uninstallable[key] = error
                raise
        return environment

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


def _passes(task: Task, environment: Environment, patch: bytes) -> bool:
    run = CommandVerifier(task).run_tests(patch, environment)
    return not (run.fault or not_passed(task, run))
