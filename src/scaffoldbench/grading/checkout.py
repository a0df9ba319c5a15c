"""Reading and searching a task's repository as the hidden tests find it, with no patch."""

from collections.abc import Callable
from contextlib import suppress
from shlex import quote
from typing import NamedTuple, Self

from scaffoldbench.errors import InfraError
from scaffoldbench.grading.apply import APPLY_SECONDS, apply_hidden_tests
from scaffoldbench.sandbox.protocol import Sandbox, SandboxBroken
from scaffoldbench.task.environment import Environment
from scaffoldbench.task.patches import split_patch
from scaffoldbench.task.task import Task

_MAX_BYTES = 4 << 20
_MAX_LINE = 400


class Mention(NamedTuple):
    """A line that holds a word."""

    path: str
    line: str


class Checkout:
    """Starts a sandbox only for a question that `answers` does not hold yet.

    With no environment, as for an imported log, it knows only the lines that the hidden tests' patch shows.
    """

    def __init__(
        self, task: Task, environment: Environment | None = None, answers: dict[str, str] | None = None
    ) -> None:
        self._task = task
        self._environment = environment
        self._answers = {} if answers is None else answers
        self._sandbox: Sandbox | None = None
        self.hidden = {
            path: "\n".join(line.text for line in change.new_lines())
            for change in split_patch(task.test_patch)
            for path in change.paths
        }
        """The hidden tests' files, each with the lines that their patch shows."""
        self.replaced = self.hidden.keys() - task.tests.inline
        """Those of them in which a patch's changes are dropped: all but source files with tests inside."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._sandbox:
            self._sandbox.close()

    @property
    def is_complete(self) -> bool:
        return self._environment is not None

    def read(self, path: str) -> str:
        """Empty if there is no such file, or it is not text."""

        def read(sandbox: Sandbox) -> str:
            with suppress(OSError, UnicodeDecodeError):
                return sandbox.read(path, limit=_MAX_BYTES).decode()
            return ""

        return self._ask(f"read {path}", read) if self.is_complete else self.hidden.get(path, "")

    def paths(self) -> list[str]:
        return self._output("git ls-files -z").split("\0")[:-1] if self.is_complete else []

    def mentions(self, word: str) -> list[Mention]:
        if not self.is_complete:
            texts = self.hidden.items()
            return [Mention(path, line) for path, text in texts for line in text.split("\n") if word in line]
        found = self._output(f"git grep --untracked --no-color -IzwF -e {quote(word)}").split("\n")
        return [Mention(*line[:_MAX_LINE].split("\0", 1)) for line in found if "\0" in line[:_MAX_LINE]]

    def importable_modules(self) -> set[str]:
        """The top-level Python modules that are installed."""
        script = "import pkgutil; print(' '.join(module[1] for module in pkgutil.iter_modules()))"
        command = f'cd / && "$(type -P python || type -P python3)" -c {quote(script)}'
        return set(self._output(command).split()) if self.is_complete else set()

    def _output(self, command: str) -> str:
        def run(sandbox: Sandbox) -> str:
            return sandbox.run(f"{command} 2>/dev/null", timeout=APPLY_SECONDS, max_output=_MAX_BYTES).text

        return self._ask(command, run)

    def _ask(self, question: str, answer: Callable[[Sandbox], str]) -> str:
        if question not in self._answers:
            try:
                if not self._sandbox:
                    assert self._environment
                    self._sandbox = self._environment.start()
                    apply_hidden_tests(self._sandbox, self._task.test_patch)
                self._answers[question] = answer(self._sandbox)
            except SandboxBroken as error:  # no patch has touched it
                raise InfraError(f"The task's repository cannot be read: {error}") from error
        return self._answers[question]
