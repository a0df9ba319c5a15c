"""Telling what has changed since a run of format 1, which stored too few hashes to say so directly."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from scaffoldbench.config import read_toml
from scaffoldbench.experiment.arms import Arm
from scaffoldbench.experiment.released import is_as_first_released, is_released
from scaffoldbench.record.differences import changed_values
from scaffoldbench.record.folder import PATCH, Run
from scaffoldbench.record.manifest import ArmInfo, Manifest
from scaffoldbench.record.trial import Trial
from scaffoldbench.task.patches import split_patch
from scaffoldbench.task.task import Task


def changed_arm_keys(old: ArmInfo, arm: Arm) -> list[str]:
    """The keys of `content` that differ, except prices and options that are new and at their default."""
    set_now = _leaves(arm.content(for_id=True))
    return [
        key
        for key, was, _ in changed_values(old.unpriced_content, arm.info.unpriced_content)
        if (
            was is not None
            or key.startswith(("scaffold.tools.", "scaffold.files."))
            or _holds_any(key, set_now)
        )
    ]


def user_changed(old: ArmInfo, arm: Arm, stored: Manifest) -> bool:
    """Whether the user made any of the changes, or else an upgrade made them all."""
    keys = [key for key in changed_arm_keys(old, arm) if not _is_a_later_parameter(key, arm)]
    if any(_overlaps(key, list(_keys_set_by_user(arm))) for key in keys):
        return True
    # What is left was either changed by the release, or set by the user before and not any more.
    built_in = [path for path in arm.scaffold.files if is_released(path)]
    parts = {key.removeprefix("behaviour.") for key in keys if key.startswith("behaviour.")}
    if "loop" in parts or any(part.startswith("model.") for part in parts):
        return False
    # A new version of a feature may have other defaults. That of a tool or a strategy changes no key below.
    features = [part.replace("features.", "scaffold.") for part in parts if part.startswith("features.")]
    keys = [key for key in keys if not _overlaps(key, features)]
    had_window = stored.experiment.get("context_window") is not None  # else it came from the price table
    could_be_the_users: tuple[str, ...] = ()
    if arm.experiment.built_in_file is None or is_as_first_released(arm.experiment.built_in_file):
        could_be_the_users += ("limits", "plant_instruction", *["context_window"] * had_window)
    if len(built_in) < len(arm.scaffold.files) and all(map(is_as_first_released, built_in)):
        could_be_the_users += ("scaffold",)
    return any(key.startswith(could_be_the_users) and not _is_from_a_tools_source(key, arm) for key in keys)


def statement_changed(run: Run, trials: Sequence[Trial], task: Task) -> bool:
    """Whether the first message in a trace of these trials was made from another statement."""
    from jinja2.sandbox import SandboxedEnvironment

    contents = {arm.id: arm.content for arm in run.manifest.all_arms}
    for trial in trials:
        template = contents[trial.arm_id].get("scaffold", {}).get("task")
        if template and (trace := run.trace(trial)) and (history := trace.history()):
            expected = (
                SandboxedEnvironment()
                .from_string(template)
                .render(statement=task.statement.strip(), workdir="\0")
            )
            sent = history[0].model_copy(update={"blocks": history[0].blocks[:1]}).text
            return not re.fullmatch(".+".join(map(re.escape, expected.split("\0"))), sent)
    return False


def made_gold_patch(run: Run, trial: Trial, task: Task) -> bool:
    """Whether the trial's patch adds and removes the same lines as the task's gold patch does now."""
    path = run.file(trial, PATCH)
    patches = path.read_bytes() if path else b"", task.gold_patch
    made, gold = (sorted(line for change in split_patch(patch) for line in change.edits) for patch in patches)
    return made == gold


def _is_a_later_parameter(key: str, arm: Arm) -> bool:
    """Whether it is a built-in tool's parameter that format 1 did not have, and that no file describes."""
    match key.split("."):
        case ["scaffold", "tools", name, "parameters", "properties", "timeout", *_]:
            tool = arm.scaffold.tool_defs.get(name)
            is_bash = tool is not None and tool.builtin == "bash"
            return is_bash and "timeout" not in arm.scaffold.settings.tools[name].parameters
        case _:
            return False


def _is_from_a_tools_source(key: str, arm: Arm) -> bool:
    """Whether it is a tool's wording that no file sets. An upgrade can change that with no other sign."""
    match key.split("."):
        case ["scaffold", "tools", name, "description"]:
            return not arm.scaffold.settings.tools[name].description
        case ["scaffold", "tools", name, "parameters", "properties", parameter, "description"]:
            return parameter not in arm.scaffold.settings.tools[name].parameters
        case ["scaffold", "tools", _, "parameters", *_]:
            return True
        case _:
            return False


def _keys_set_by_user(arm: Arm) -> Iterator[str]:
    """As `content` spells them."""
    scaffold = arm.scaffold
    yield from ("model_source", "compaction.source", *arm.experiment.chosen_by_user())
    yield from (
        ["compaction"]
        if arm.strategy.code
        else (f"compaction.parameters.{key}" for key in arm.strategy.given)
    )
    for path in scaffold.files:
        if not is_released(path):
            for key in _leaves(read_toml(path), "scaffold", empty_tables=False):
                # Hiding a parameter or describing it changes the tool's schema.
                yield re.sub(r"^(scaffold\.tools\.[^.]+)\.(hide|parameters\..*)$", r"\1.parameters", key)
    yield from (f"scaffold.tools.{name}" for name, tool in scaffold.tool_defs.items() if tool.code)
    for key, feature in scaffold.features.items():
        if not (feature.files and all(map(is_released, feature.files))):
            yield f"scaffold.files.{key}"


def _leaves(table: Mapping[str, Any], prefix: str = "", *, empty_tables: bool = True) -> list[str]:
    """The dotted keys of its values."""
    keys = []
    for name, value in table.items():
        key = f"{prefix}.{name}" if prefix else name
        is_table = isinstance(value, dict) and (value or not empty_tables)
        keys += _leaves(value, key, empty_tables=empty_tables) if is_table else [key]
    return keys


def _holds_any(key: str, others: Sequence[str]) -> bool:
    return any(f"{other}.".startswith(f"{key}.") for other in others)


def _overlaps(key: str, others: Sequence[str]) -> bool:
    return _holds_any(key, others) or any(_holds_any(other, [key]) for other in others)
