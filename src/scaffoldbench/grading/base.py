"""The base classes of the built-in verifiers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from scaffoldbench.errors import InfraError, LastingInfraError, TrialEnded
from scaffoldbench.grading.collect import StartingState, collect_patch, record_start
from scaffoldbench.grading.control import Control
from scaffoldbench.grading.mutants import MutationCheck
from scaffoldbench.grading.protocol import Submission, Verdict
from scaffoldbench.grading.seal import TakeSnapshot, seal, sealed_snapshot
from scaffoldbench.sandbox.protocol import Sandbox
from scaffoldbench.task.environment import Environment
from scaffoldbench.task.task import Task


class SubmissionLost(LastingInfraError):
    """What is stored of a trial is too little to grade, so its agent must run again."""


class BaseVerifier(ABC):
    """A `Verifier` that can also judge the two controls of `tasks check`: the known fix, and no change."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.control = Control(task, self.verify_gold)
        self.mutation = MutationCheck()

    @abstractmethod
    def start(self, environment: Environment) -> Sandbox: ...

    @abstractmethod
    def collect(self, sandbox: Sandbox) -> Submission: ...

    @abstractmethod
    def verify(self, submission: Submission, environment: Environment) -> Verdict: ...

    @abstractmethod
    def verify_gold(self, environment: Environment) -> Verdict: ...

    @abstractmethod
    def verify_unchanged(self, environment: Environment) -> Verdict: ...

    def prepare_starts(self, environment: Environment, snapshot: TakeSnapshot) -> Environment | None:
        """A snapshot from which `start` is quicker, if there is slow work that every trial would repeat."""
        return None

    def can_prove_tests_ran(self, environment: Environment) -> bool:
        """Whether a pass can be told from a run in which the hidden tests did not run."""
        return True


class PatchVerifier(BaseVerifier):
    """Starts the agent in a sealed repository, and collects its patch. Subclasses judge the patch."""

    _environment: Environment
    _start: StartingState | None = None

    def start(self, environment: Environment) -> Sandbox:
        # At a low CPU priority, so that busy agents cannot slow a test run into a timeout.
        return self._sealed(environment.start(background=True), environment)

    def prepare_starts(self, environment: Environment, snapshot: TakeSnapshot) -> Environment | None:
        recipe = self.task.recipe
        if recipe.source or recipe.seed_patch:  # its repository was made here, with one commit
            return None
        with _before_the_agent():
            return sealed_snapshot(environment, recipe.workdir, snapshot)

    def collect(self, sandbox: Sandbox) -> Submission:
        assert self._start, "`start` comes first"
        return collect_patch(sandbox, self._start, self._environment)

    def _sealed(self, sandbox: Sandbox, environment: Environment) -> Sandbox:
        """Returns the sandbox, or removes it and raises."""
        with ExitStack() as on_failure:
            on_failure.enter_context(closing(sandbox))
            with _before_the_agent():
                seal(sandbox)
                # Recording it reads every file, and it is the same in all sandboxes of one environment.
                is_known = self._start and self._environment.id == environment.id
                start = self._start if is_known else record_start(sandbox)
            self._environment, self._start = environment, start
            on_failure.pop_all()
        return sandbox


@contextmanager
def _before_the_agent() -> Iterator[None]:
    """No agent has touched the sandbox yet, so none is to blame if it breaks."""
    try:
        yield
    except TrialEnded as ended:
        raise InfraError(f"The sandbox failed before the agent started: {ended}") from ended
