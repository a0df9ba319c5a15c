"""Work that must not be repeated for every task or trial."""

import uuid
from contextlib import closing

import pytest

from scaffoldbench.grading import seal
from scaffoldbench.record.folder import IMAGES, MANIFEST, Run, RunWriter
from scaffoldbench.record.manifest import ArmInfo, Manifest, TaskInfo
from scaffoldbench.run.store import RunStore
from scaffoldbench.task.recipe import Recipe
from tests.support.sandboxes import environments
from tests.support.standin import Say, StandIn
from tests.support.toy import FIX, SONNET, ToyProject

LATER_HISTORY = """
git init -q && git config user.name a && git config user.email a@example.com
echo 41 > answer.txt && git add . && git commit -qm 'The bug {}'
echo 42 > answer.txt && git commit -qam 'The fix' && git tag later && git reset -q --hard HEAD~
"""


def test_run_json_is_written_twice_however_many_tasks_there_are(tmp_path):
    tasks = [TaskInfo(id=f"t{number}", hash="h") for number in range(200)]
    manifest = Manifest(name="many", arms=[ArmInfo(id="a", label="a")], tasks=tasks)
    with RunWriter(tmp_path) as writer:
        store = RunStore(writer, manifest)
        first = (tmp_path / MANIFEST).read_bytes()
        assert [store.pin_image(task.id, f"image of {task.id}") for task in tasks] == [None] * 200
        assert store.pin_image("t7", "rebuilt") == "image of t7"
        assert (tmp_path / MANIFEST).read_bytes() == first
        after_a_kill = Run.load(tmp_path).manifest
    assert [task.image_id for task in after_a_kill.tasks[6:8]] == ["image of t6", "rebuilt"]
    assert Run.load(tmp_path).manifest == after_a_kill == store.manifest
    assert not (tmp_path / IMAGES).exists()


@pytest.mark.docker
def test_later_history_is_removed_once_for_all_of_a_tasks_trials(tmp_path, monkeypatch):
    with environments("docker") as opened, closing(opened.prepare(Recipe()).start()) as sandbox:
        assert sandbox.run(LATER_HISTORY.format(uuid.uuid4()), timeout=60).ok
        project = ToyProject(tmp_path, tasks=1, kind="docker")
        image = opened.snapshot(sandbox).id
        project.write(
            "tasks/toy/t0/task.toml", f'[environment]\nimage = "{image}"\n[tests]\ncommand = "bash hidden.sh"'
        )
        printed, run = [], seal._run
        monkeypatch.setattr(seal, "_run", lambda *given: printed.append(run(*given)) or printed[-1])
        look = ("bash", {"command": "git cat-file --batch-all-objects --batch | grep -a '^The'; git tag"})
        with StandIn(lambda seen: Say("Done.") if seen.turn else Say(calls=[look, FIX])) as server:
            project.run_here(k=3, models=[SONNET])
    assert list(project.verdicts().values()) == [True] * 3
    assert sum(b"repacked" in output for output in printed) == 1
    shown = [str(served.body["messages"][-1]) for served in server.served if len(served.body["messages"]) > 1]
    assert [("The bug" in text, "The fix" in text, "later" in text) for text in shown] == [
        (True, False, False)
    ] * 3
    assert project.stored().manifest.tasks[0].image_id == image
