"""Opens a shell in a task's sandbox, as its agent gets it or with a patch applied."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from scaffoldbench.config import suggest
from scaffoldbench.errors import InputError
from scaffoldbench.formatting import some
from scaffoldbench.grading.apply import apply_hidden_tests, apply_patch
from scaffoldbench.grading.choose import verifier_for
from scaffoldbench.record.folder import PATCH, Run
from scaffoldbench.record.trial import Trial
from scaffoldbench.sandbox.image_uses import ImageUse, note_use
from scaffoldbench.sandbox.protocol import Completed, Sandbox
from scaffoldbench.sandbox.shell_sandbox import ShellSandbox
from scaffoldbench.sandbox.wrapper import SandboxWrapper
from scaffoldbench.task.environment import Environments
from scaffoldbench.task.task import Task


def chosen_trial(run: Run, task: Task, arm: str | None, attempt: int | None) -> tuple[Trial, Path]:
    """A trial with its patch. Of several that match, the first that failed."""
    labels = [each.label for each in run.manifest.arms]
    if arm is not None and arm not in labels:
        raise InputError(f"{run.path} has no arm `{arm}`. {suggest(arm, labels)}")
    of_task = [(t, patch) for t in run.trials if t.task_id == task.id and (patch := run.file(t, PATCH))]
    matching = [(t, patch) for t, patch in of_task if arm in (None, t.arm) and attempt in (None, t.attempt)]
    if not matching:
        has = some([f"{trial.arm} #{trial.attempt}" for trial, _ in of_task]) or "none"
        raise InputError(f"{run.path} has no such trial of {task.id} with a patch. It has: {has}.")
    return min(
        matching, key=lambda each: (not each[0].has_failed, labels.index(each[0].arm), each[0].attempt)
    )


def open_shell(
    task: Task, environments: Environments, patch: bytes, *, hidden_tests: bool, say: Callable[[str], None]
) -> int:
    """Returns the shell's exit status."""
    if hidden_tests and not task.test_patch.strip():
        raise InputError(f"The tests of {task.id} are not a patch, so they cannot be added. Drop --tests.")
    environment = environments.prepare(task.recipe)
    note_use(ImageUse(image=environment.id, task=task.id))
    with closing(verifier_for(task).start(environment)) as sandbox:
        _require(apply_patch(sandbox, patch), f"The patch does not apply to {task.id}")
        if hidden_tests:
            _require(apply_hidden_tests(sandbox, task.test_patch), "The hidden tests clash with the patch")
            if command := getattr(task.tests, "command", None):
                say(f"The tests run with: {command.replace('{report}', '/tmp/report.xml')}")
        say(f"This is {task.id} ({environments.description}). `exit` removes the sandbox.")
        return _unwrapped(sandbox).interact()


def _require(applied: Completed, problem: str) -> None:
    if not applied.ok:
        raise InputError(f"{problem}:\n{applied.text[-1000:].strip()}")


def _unwrapped(sandbox: Sandbox) -> ShellSandbox:
    while isinstance(sandbox, SandboxWrapper):
        sandbox = sandbox.inner
    assert isinstance(sandbox, ShellSandbox)
    return sandbox
