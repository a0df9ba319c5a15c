"""The command that tests a piece of the audit's advice: the arm as it ran, beside the arm with the change."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from scaffoldbench.agent.scaffold_file import read_scaffold
from scaffoldbench.analysis.audit.metrics import Audit, Cleanup
from scaffoldbench.config import Spec
from scaffoldbench.errors import InputError
from scaffoldbench.experiment.experiment import Experiment, load_experiment
from scaffoldbench.record.folder import Run
from scaffoldbench.record.manifest import ArmInfo

_LIST_OPTIONS = {"ids": "--ids", "repos": "--repo", "difficulties": "--difficulty"}
_OTHER_OPTIONS = {"slice": "--slice", "sample": "--sample", "seed": "--seed"}


def with_commands(audit: Audit, run: Run) -> Audit:
    """They depend on the files of the current project, so they are not stored with the audit."""
    arms = {arm.label: arm for arm in run.manifest.arms}
    is_wanted = any(each.is_a_setting for arm in audit.arms for each in arm.cleanups)
    if not is_wanted or (repeat := _same_experiment(run)) is None:
        return audit

    def with_command(cleanup: Cleanup, arm: ArmInfo) -> Cleanup:
        options = _both_arms(cleanup, arm, run) if cleanup.is_a_setting else None
        return cleanup.model_copy(update={"command": options and shlex.join([*repeat, *options])})

    changed = [
        arm.model_copy(update={"cleanups": [with_command(each, arms[arm.arm]) for each in arm.cleanups]})
        for arm in audit.arms
    ]
    return audit.model_copy(update={"arms": changed})


def _both_arms(cleanup: Cleanup, arm: ArmInfo, run: Run) -> list[str] | None:
    scaffold = _scaffold_as_given(arm, run)
    axes = {
        "--scaffold": (scaffold, _with(scaffold, cleanup.scaffold_parameters)),
        "--compaction": (arm.compaction, cleanup.compaction or arm.compaction),
        "--model": (arm.model, _with(arm.model, cleanup.model_parameters)),
    }
    if any("," in spec for specs in axes.values() for spec in specs):
        return None  # only an experiment's file can hold it
    try:
        read_scaffold(Spec.parse(axes["--scaffold"][1]))
    except InputError:
        return None
    return [word for option, specs in axes.items() for word in (option, ",".join(dict.fromkeys(specs)))]


def _with(spec: str, parameters: Mapping[str, str]) -> str:
    parsed = Spec.parse(spec)
    # `repomap=false` takes the place of `repomap.tokens=1024`.
    kept = {k: v for k, v in parsed.parameters.items() if not any(k.startswith(f"{p}.") for p in parameters)}
    return str(Spec(parsed.name, {**kept, **parameters}))


def _scaffold_as_given(arm: ArmInfo, run: Run) -> str:
    """An arm is named after its scaffold's file, and the experiment has the path."""
    for given in map(Spec.parse, run.manifest.experiment.get("scaffolds", ())):
        if str(Spec(Path(given.name).name.removesuffix(".toml"), given.parameters)) == arm.scaffold:
            return str(given)
    return arm.scaffold


def _same_experiment(run: Run) -> list[str] | None:
    """The start of a command that repeats the run's tasks and settings. `None` if it was imported."""
    if "tasks" not in run.manifest.experiment:
        return None
    # The run's own file has settings that no option gives. Its `efforts` would be added to a model twice.
    for name in (run.manifest.name, None):
        with suppress(InputError, ValueError):
            ran = Experiment.model_validate(run.manifest.experiment)
            base = load_experiment(name)
            if not base.efforts and (name is None or _hidden_settings(base) == _hidden_settings(ran)):
                named = [name] if name and base != load_experiment() else []
                return ["scaffoldbench", "run", *named, *_options(ran, base, run)]
    return None


def _hidden_settings(experiment: Experiment) -> object:
    return experiment.limits.model_dump(exclude={"max_steps"}), experiment.plant_instruction


def _options(ran: Experiment, base: Experiment, run: Run) -> Iterator[str]:
    """An option for each setting in which the run differs from the experiment's file."""
    if ran.tasks != base.tasks:
        yield from ("--tasks", ran.tasks)
        base = base.model_copy(update={"select": Experiment().select})  # as `--tasks` drops it
    options: dict[str, tuple[Any, Any]] = {}
    if (ran.select.exclude, ran.select.exclude_from) != (base.select.exclude, base.select.exclude_from):
        options["--ids"] = ",".join(task.id for task in run.manifest.tasks), None
    else:
        for key, option in _LIST_OPTIONS.items():
            options[option] = ",".join(getattr(ran.select, key)) or None, ",".join(getattr(base.select, key))
        for key, option in _OTHER_OPTIONS.items():
            options[option] = getattr(ran.select, key), getattr(base.select, key)
    options |= {
        "-k": (ran.k, base.k),
        "--runner": (ran.runner, base.runner),
        "--context-window": (ran.context_window, base.context_window),
        "--max-steps": (ran.limits.max_steps, base.limits.max_steps),
        "--max-cost": (ran.max_cost_usd, base.max_cost_usd),
    }
    for option, (value, usual) in options.items():
        if value is not None and value != usual:
            yield from (option, str(value))
