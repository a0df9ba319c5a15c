"""Small files in other harnesses' formats, and a way to import them."""

import json

from scaffoldbench.interop.imports.import_run import import_run

PASSING = """+ : '>>>>> Start Test Output'
PASSED tests/test_new.py::test_add
PASSED tests/test_old.py::test_zero
+ : '>>>>> End Test Output'
"""
USAGE = {"prompt_tokens": 100, "completion_tokens": 10}


def write(folder, files):
    """Write bytes and text as they are, and anything else as JSON."""
    for name, data in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        text = data if isinstance(data, bytes | str) else json.dumps(data, indent=1)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())


def imported(tmp_path, files, *names, tasks=(), **options):
    """Write the files in a folder, and import those named, or else the folder."""
    write(tmp_path / "theirs", files)
    paths = [tmp_path / "theirs" / name for name in names or [""]]
    return import_run(paths, tasks, tmp_path / "run", **options)


def mini(task, patch="", *, status="Submitted", model="acme/m", usages=(USAGE,)):
    messages = [{"role": "system", "content": "Go."}, {"role": "user", "content": "Fix it."}]
    for usage in usages:
        reply = {"role": "assistant", "content": "```bash\nls\n```", "extra": {"response": {"usage": usage}}}
        messages += [reply, {"role": "user", "content": "<returncode>0</returncode>"}]
    info = {"exit_status": status, "submission": patch, "config": {"model": {"model_name": model}}}
    return {"trajectory_format": "mini-swe-agent-1", "instance_id": task, "info": info, "messages": messages}


def atif(model="m", metrics=USAGE):
    steps = [
        {"source": "user", "message": "Fix it."},
        {"source": "agent", "message": "Done.", "metrics": metrics},
    ]
    return {"schema_version": "ATIF-v1.8", "agent": {"name": "terminus", "model_name": model}, "steps": steps}


def verdicts(run):
    """Each trial's verdict or, where it has none, its status. Later attempts are keyed `task#1`."""
    return {
        t.task_id + f"#{t.attempt}" * bool(t.attempt): t.resolved if t.status == "graded" else t.status
        for t in run.trials
    }


def labels(run):
    return [arm.label for arm in run.manifest.arms]


def warnings(run):
    return "\n".join(run.manifest.experiment.get("import_warnings", ()))
