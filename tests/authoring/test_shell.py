import os
import pty
import subprocess
import sys

import pytest

from scaffoldbench.record.folder import PATCH
from tests.support.cli import scaffoldbench
from tests.support.runs import make_run
from tests.support.sandboxes import KINDS
from tests.support.toy import ToyProject

SHELL = [sys.executable, "-m", "scaffoldbench", "tasks", "shell", "toy"]


def piped(project, commands, *arguments):
    return subprocess.run(
        [*SHELL, *arguments], input=commands, cwd=project.root, text=True, capture_output=True
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_terminal_gets_the_agents_sandbox_with_job_control(tmp_path, kind):
    project = ToyProject(tmp_path, tasks=1, kind=kind)
    settings = (tmp_path / "tasks/toy/t0/task.toml").read_text()
    project.write("tasks/toy/t0/task.toml", f'{settings}[environment]\nactivate = "export MARK=on"\n')
    ours, theirs = pty.openpty()
    with subprocess.Popen(SHELL, cwd=tmp_path, stdin=theirs, stdout=theirs, stderr=theirs) as shell:
        os.close(theirs)
        seen = b""

        def after(text, keys):
            nonlocal seen
            while text not in seen:
                seen += os.read(ours, 4096)
            os.write(ours, keys)

        after(b"sandbox /", b"sh -c 'echo \"$MARK:$(cat answer.txt):$(ls)\"; exec sleep 600'\r")
        after(b"on:41:answer.txt\r", b"\x03")
        after(b"^C", b"exit 7\r")
        assert shell.wait() == 7
    os.close(ours)
    assert b"job control" not in seen


def test_a_failed_trials_patch_and_the_hidden_tests_can_be_added(tmp_path):
    project = ToyProject(tmp_path, tasks=2)
    gold = (tmp_path / "tasks/toy/t0/gold.patch").read_text()
    run = make_run(project.out, {"a": "10"}, trial=lambda arm, task, attempt: {"folder": f"trials/{attempt}"})
    for attempt, answer in enumerate(["+42", "+43"]):
        project.write(f"out/trials/{attempt}/{PATCH}", gold.replace("+42", answer))
    done = piped(project, "cat answer.txt; bash hidden.sh", "t0", "--run", run.path, "--tests")
    assert (done.stdout, done.returncode) == ("43\n", 1)
    assert "a #1" in done.stderr
    assert "The tests run with: bash hidden.sh" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Add one's id: t0, t1"),
        (["t0", "--patch", "absent.diff"], "There is no file absent.diff"),
        (["t0", "--patch", "other.diff"], "The patch does not apply to t0"),
        (["t0", "--run", "out"], "has no such trial of t0 with a patch"),
        (["t0", "--arm", "a"], "Name its run with --run"),
    ],
)
def test_what_cannot_be_opened_is_explained(tmp_path, arguments, message):
    project = ToyProject(tmp_path, tasks=2)
    project.write("other.diff", (tmp_path / "tasks/toy/t0/gold.patch").read_text().replace("-41", "-7"))
    make_run(project.out, {"a": "1"})
    assert message in scaffoldbench("tasks", "shell", "toy", *arguments, cwd=tmp_path, expect=2).stderr
