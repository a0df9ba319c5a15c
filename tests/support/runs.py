"""Stored runs with outcomes chosen by the test."""

from scaffoldbench.record.folder import Run, RunWriter
from scaffoldbench.record.manifest import ArmInfo, Manifest, TaskInfo
from scaffoldbench.record.trial import Trial

OUTCOMES = {
    "1": {"status": "graded", "resolved": True},
    "0": {"status": "graded", "resolved": False},
    "E": {"status": "infra_error", "error": "the engine went away"},
    "U": {"status": "ungraded"},
}


def make_run(path, arms, *, trial=lambda arm, task, attempt: {}, arm=None, **manifest):
    """`arms` maps a label to a word for each task (t0, t1, ...), with a letter for each attempt.

    1 passed, 0 failed, E infrastructure error, U ungraded, - not run. `trial` gives a trial's other fields.
    """
    words = {label: text.split() for label, text in arms.items()}
    defaults = {
        "name": path.name,
        "k": max(len(word) for tasks in words.values() for word in tasks),
        "arms": [
            ArmInfo(id=name, label=name, scaffold=name, **{"model": "m", **(arm or {})}) for name in arms
        ],
        "tasks": [TaskInfo(id=f"t{number}") for number in range(max(map(len, words.values())))],
    }
    stored = Manifest(**defaults | manifest)
    with RunWriter(path) as writer:
        writer.save_manifest(stored)
        for label, tasks in words.items():
            for number, (task, word) in enumerate(zip(stored.tasks, tasks, strict=False)):
                for attempt, letter in enumerate(word):
                    if letter != "-":
                        fields = {"stop": "done", **OUTCOMES[letter], **trial(label, number, attempt)}
                        where = {"task_id": task.id, "task_hash": task.hash, "attempt": attempt}
                        writer.append(Trial(arm=label, arm_id=label, **where, **fields), sync=False)
    return Run.load(path)
