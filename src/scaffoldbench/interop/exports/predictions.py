"""Exports a run's patches as SWE-bench predictions files."""

import json
from collections import defaultdict
from pathlib import Path

from scaffoldbench.errors import InputError
from scaffoldbench.files import write_atomically
from scaffoldbench.record.folder import PATCH, Run, safe_name


def write(run: Run, out: Path) -> list[Path]:
    """Write a file for each arm and attempt, since the official harness takes one patch per task."""
    patches = {trial.key: run.file(trial, PATCH) for trial in run.trials}
    if not any(patches.values()):
        raise InputError(f"{run.path} holds no patches. Export it in another format.")
    files: dict[str, list[str]] = defaultdict(list)
    for trial in sorted(run.trials, key=lambda trial: (trial.arm, trial.attempt, trial.task_id)):
        if trial.status != "graded" and not trial.awaits_grading:
            continue
        patch = patches[trial.key]
        # The harness caches verdicts by this name, so each attempt has its own.
        name = f"{safe_name(trial.arm)}.{trial.attempt}"
        prediction = {
            "instance_id": trial.task_id,
            "model_name_or_path": name,
            "model_patch": patch.read_bytes().decode(errors="surrogateescape") if patch else "",
            "arm": trial.arm,
        }
        files[name].append(json.dumps(prediction) + "\n")
    for name, lines in files.items():
        write_atomically(out / f"{name}.jsonl", "".join(lines).encode())
    return [out / f"{name}.jsonl" for name in files]
