"""A verifier of the user's own, as a function or a class."""

import inspect
from collections.abc import Callable
from contextlib import closing
from typing import Any, TypeVar

from scaffoldbench.config import validate
from scaffoldbench.errors import InputError
from scaffoldbench.grading.apply import NOT_APPLIED, apply_patch
from scaffoldbench.grading.base import PatchVerifier
from scaffoldbench.grading.control import ControlFailed
from scaffoldbench.grading.protocol import Submission, Verdict
from scaffoldbench.record.diagnosis import Cause
from scaffoldbench.sandbox.protocol import Sandbox
from scaffoldbench.task.environment import Environment
from scaffoldbench.task.task import Task, UserVerifier
from scaffoldbench.user_code import construct, settings_model

T = TypeVar("T")


class CustomVerifier(PatchVerifier):
    """Calls the user's `start`, `collect` and `verify`. The first two are optional."""

    def __init__(self, task: Task, named: UserVerifier, *, network: bool) -> None:
        super().__init__(task)
        self._source = f"The verifier `{named.code.name}`"
        self._own = _load(task, named, self._source, network)

    def start(self, environment: Environment) -> Sandbox:
        if not hasattr(self._own, "start"):
            return super().start(environment)
        return self._sealed(self._own.start(environment), environment)

    def collect(self, sandbox: Sandbox) -> Submission:
        if not hasattr(self._own, "collect"):
            return super().collect(sandbox)
        return self._checked(self._own.collect(sandbox), Submission)

    def verify(self, submission: Submission, environment: Environment) -> Verdict:
        verdict = self._judge(submission, environment)
        if (
            verdict.repeatable or verdict.cause or submission.verdict
        ):  # a built-in verdict has had its control
            return verdict
        return self.control.confirmed(verdict, lambda _: self._judge(submission, environment), environment)

    def verify_gold(self, environment: Environment) -> Verdict:
        return self._verify_after(self.task.gold_patch, environment)

    def verify_unchanged(self, environment: Environment) -> Verdict:
        return self._verify_after(b"", environment)

    def _verify_after(self, patch: bytes, environment: Environment) -> Verdict:
        """The verdict on an agent that applies this patch and stops."""
        with closing(self.start(environment)) as sandbox:
            if not (applied := apply_patch(sandbox, patch)).ok:
                return Verdict(False, reason=NOT_APPLIED, output=applied.output, cause=Cause.PATCH_REJECTED)
            submission = self.collect(sandbox)
        try:
            return self._judge(submission, environment)
        except ControlFailed as failed:  # from `run_hidden_tests`
            return Verdict(False, reason=str(failed), repeatable=False)

    def _judge(self, submission: Submission, environment: Environment) -> Verdict:
        verdict = self._checked(self._own.verify(submission, environment), Verdict)
        for value, kind in ((verdict.resolved, bool), (verdict.reason, str), (verdict.output, bytes)):
            self._checked(value, kind)
        return verdict

    def _checked(self, value: object, kind: type[T]) -> T:
        if not isinstance(value, kind):
            raise InputError(f"{self._source} gave {value!r:.60} where a `{kind.__name__}` belongs. Fix it.")
        return value


class _FunctionVerifier:
    """A `Grader` function, with its settings."""

    def __init__(self, task: Task, function: Callable[..., Verdict], settings: dict[str, Any]) -> None:
        self._task = task
        self._function = function
        self._settings = settings

    def verify(self, submission: Submission, environment: Environment) -> Verdict:
        return self._function(self._task, submission.patch or b"", environment, **self._settings)


def _load(task: Task, named: UserVerifier, source: str, network: bool) -> Any:
    found = named.code.found
    if not task.tests.judges_patch:
        raise InputError(
            f"{source} cannot grade {task.id}: a Harbor task brings its own. Leave the task out."
        )
    if inspect.isfunction(found) and len(inspect.signature(found).parameters) >= 3:
        return _FunctionVerifier(task, found, _settings(found, 3, named, source, network))
    if not hasattr(found, "verify"):
        raise InputError(
            f"{source} is no verifier. Name a function `(task, patch, environment)`, or a class that takes "
            "the task and has the method `verify(submission, environment)`."
        )
    if not inspect.isclass(found):
        return construct(found, named.settings, source)
    takes_task = "task" in inspect.signature(found).parameters
    settings = _settings(found.__init__, 1 + takes_task, named, source, network)
    return construct(found, settings, source, *[task] * takes_task)


def _settings(
    function: Callable[..., Any], skip: int, named: UserVerifier, source: str, network: bool
) -> dict[str, Any]:
    """The user's settings and, if the function asks for it, whether the runner lets tests use the network."""
    supplied = {"network": network} if "network" in inspect.signature(function).parameters else {}
    model = settings_model(function, skip=skip, supplied=supplied)
    return {**dict(validate(model, named.settings, source)), **supplied}
