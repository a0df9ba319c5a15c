"""The runs in a folder, each with its date, arms, score, spend and gate."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import Field

from scaffoldbench.analysis.baseline import run_name
from scaffoldbench.analysis.estimators import Estimate
from scaffoldbench.analysis.nightly_history import history_file, load_history
from scaffoldbench.analysis.reruns import Reruns
from scaffoldbench.analysis.stored_gate import stored_gate
from scaffoldbench.analysis.summary import graded
from scaffoldbench.errors import InputError
from scaffoldbench.files import cache_dir, content_hash, write_atomically
from scaffoldbench.formatting import encodable
from scaffoldbench.record.base import Record
from scaffoldbench.record.folder import LOCK, MANIFEST, TRIALS, Run, is_being_written
from scaffoldbench.record.manifest import ArmInfo
from scaffoldbench.record.usage import total_cost
from scaffoldbench.report.live import LiveRun, State


class ListedArm(Record):
    """One arm's score."""

    arm: str
    arm_id: str
    model: str
    measures_model: bool
    trials: int
    """Those that are graded."""
    resolved: int
    pass_at_1: Estimate | None
    """`None` with no graded trial, and for a built-in model, whose results are no score."""

    @classmethod
    def of(cls, run: Run, arm: ArmInfo) -> Self:
        by_task = defaultdict(list)
        for trial in graded(run.trials_of(arm)):
            by_task[trial.task_id].append(bool(trial.resolved))
        rates = np.array([sum(outcomes) / len(outcomes) for outcomes in by_task.values()])
        score = None
        if by_task and arm.measures_model:
            score = Estimate(value=rates.mean()) if run.manifest.stopped_early else Estimate.of_mean(rates)
        return cls(
            arm=arm.label,
            arm_id=arm.id,
            model=arm.model,
            measures_model=arm.measures_model,
            trials=sum(map(len, by_task.values())),
            resolved=sum(map(sum, by_task.values())),
            pass_at_1=score,
        )


class ListedRun(Record):
    """One run. If it cannot be read, only `folder`, `path`, `state` and `error` are set."""

    folder: str
    path: str
    state: State | Literal["unreadable"]
    error: str = ""
    name: str = ""
    """The experiment's."""
    baseline_name: str = ""
    """What a baseline calls this run."""
    created_at: datetime | None = None
    tasks: int = 0
    k: int = 0
    trials_graded: int = 0
    trials_planned: int = 0
    arms: list[ListedArm] = Field(default_factory=list)
    spent_usd: float | None = None
    gate: str | None = None
    """The gate's status, or `no_baseline`. `None` if the run was never gated."""


class RunList(Record):
    """What `report --json` prints for a folder of runs. The newest is first, and the unreadable last."""

    runs: list[ListedRun]


class _Cache(Record):
    """Runs that have stopped, by a hash of their files' sizes and times."""

    runs: dict[str, ListedRun] = Field(default_factory=dict)


def find_runs(root: Path) -> dict[str, Path]:
    """The run folders directly in `root`, by name. A link to one of them is no further run."""
    folders: dict[Path, Path] = {}
    with suppress(OSError):
        for entry in sorted(root.iterdir(), key=lambda entry: (entry.is_symlink(), entry.name)):
            with suppress(OSError):
                if (entry / MANIFEST).is_file():
                    folders.setdefault(entry.resolve(), entry)
    runs: dict[str, Path] = {}
    for target, entry in folders.items():
        runs[encodable(entry.name if target.name in runs else target.name)] = entry
    return runs


def no_runs(root: Path) -> InputError:
    return InputError(f"There is no run in {root}. Name a run's folder, or make one with `run`.")


def list_runs(root: Path, folders: Mapping[str, Path]) -> RunList:
    """Reads only the runs that have changed since they were last listed."""
    cached, fresh, release = _read_cache(root), {}, version("scaffoldbench")
    histories: dict[Path, dict[datetime, str]] = {}
    runs = []
    for name, folder in folders.items():
        # Each writer touches the lock, even one that is killed before it adds a line.
        key = content_hash(release, name, str(folder), file_stamps(folder, MANIFEST, TRIALS, LOCK))
        listed = cached[key] if key in cached and not is_being_written(folder) else _listed(name, folder)
        if listed.state not in ("running", "unreadable"):
            fresh[key] = listed
        runs.append(_with_gate(listed, folder, histories))
    if fresh.keys() != cached.keys():
        with suppress(OSError):
            write_atomically(_cache_file(root), _Cache(runs=fresh).model_dump_json().encode())
    return RunList(runs=sorted(runs, key=lambda run: -run.created_at.timestamp() if run.created_at else 0))


def file_stamps(folder: Path, *names: str) -> tuple[tuple[str, int, int], ...]:
    """The size and time of each of these files that exists, to tell when one has changed."""
    stamps = []
    for name in names:
        with suppress(OSError):
            status = (folder / name).stat()
            stamps.append((name, status.st_size, status.st_mtime_ns))
    return tuple(stamps)


def _listed(name: str, folder: Path) -> ListedRun:
    try:
        live = LiveRun.of(folder)
    except (InputError, OSError) as error:
        path, message = encodable(str(folder)), encodable(str(error))
        return ListedRun(folder=name, path=path, state="unreadable", error=message)
    run, manifest = live.run, live.run.manifest
    return ListedRun(
        folder=name,
        path=encodable(str(folder)),
        state=live.state,
        name=manifest.name,
        baseline_name=run_name(run),
        created_at=manifest.created_at,
        tasks=len(manifest.tasks),
        k=manifest.k,
        trials_graded=live.done,
        trials_planned=live.planned,
        arms=[ListedArm.of(run, arm) for arm in manifest.arms],
        spent_usd=live.spent_usd,
    )


def _with_gate(run: ListedRun, folder: Path, histories: dict[Path, dict[datetime, str]]) -> ListedRun:
    """With its status and what its reruns spent. An earlier release kept the status only in the history."""
    if (created_at := run.created_at) is None:
        return run
    with suppress(InputError):
        reruns = (each.spent_usd for each in Reruns.load(folder).runs.values())
        run = run.model_copy(update={"spent_usd": total_cost([run.spent_usd, *reruns])})
    if gate := stored_gate(folder):
        return run.model_copy(update={"gate": gate.status})
    if (path := history_file(run.name, folder.parent)) not in histories:
        histories[path] = {}
        with suppress(InputError):
            histories[path] = {night.at: night.status for night in load_history(path)}
    return run.model_copy(update={"gate": histories[path].get(created_at)})


def _cache_file(root: Path) -> Path:
    return cache_dir("run-lists") / f"{content_hash(str(root.resolve()))}.json"


def _read_cache(root: Path) -> dict[str, ListedRun]:
    with suppress(OSError, ValueError):
        return _Cache.model_validate_json(_cache_file(root).read_bytes()).runs
    return {}
