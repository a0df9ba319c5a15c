"""Making an arm that a baseline describes runnable again, after its files have changed.

A stored arm has its settings, but only hashes of the user's code and files. Those, and every command and
server address, are therefore taken from today's arm. The result is used only if its hash is the stored one.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from scaffoldbench.agent.scaffold import Scaffold
from scaffoldbench.agent.scaffold_file import LOCATIONS, ScaffoldSettings
from scaffoldbench.config import Spec, validate
from scaffoldbench.context.load import load_compactor
from scaffoldbench.errors import InputError
from scaffoldbench.experiment.arms import Arm
from scaffoldbench.experiment.models import models_of
from scaffoldbench.files import content_hash
from scaffoldbench.model.prices import is_priced
from scaffoldbench.model.settings import settings_of
from scaffoldbench.record.manifest import ArmInfo, Limits
from scaffoldbench.record.model_names import without_price
from scaffoldbench.user_code import is_import_path


def rebuild_arm(stored: ArmInfo, today: Arm, *, keys_are_remote: bool) -> Arm | None:
    """The stored arm, with its id, or `None` if it cannot be made exactly as it was."""
    # A stored arm may be from any release, so its content may have any shape.
    with suppress(InputError, LookupError, TypeError, AttributeError):
        stored = stored.with_prices({without_price(model): model for model in today.info.models})
        if not all(_may_call(model, today.info) for model in stored.billed_models):
            return None
        if stored.compaction != today.info.compaction and is_import_path(Spec.parse(stored.compaction).name):
            return None
        for arm in _candidates(stored, today, keys_are_remote):
            if content_hash(arm.content(for_id=True)) == stored.behaviour_hash:
                return arm
    return None


def _may_call(model: str, today: ArmInfo) -> bool:
    """Whether today's arm calls this model, or it has a price and is at a server that today's arm calls."""
    return model in today.billed_models or (
        _server(model) is not None
        and _server(model) in map(_server, today.billed_models)
        and is_priced(model)
    )


def _server(model: str) -> object:
    settings = settings_of(model)
    return settings and (type(settings), settings.base_url, settings.api_key_env)


def _candidates(stored: ArmInfo, today: Arm, keys_are_remote: bool) -> Iterator[Arm]:
    content = stored.content
    experiment = today.experiment.model_copy(
        update={
            "models": (stored.model,),
            "efforts": (),
            "limits": validate(Limits, content["limits"], stored.label),
            "context_window": content["context_window"],
            "plant_instruction": content["plant_instruction"],
        }
    )
    (model,) = models_of(experiment, (), keys_are_remote=keys_are_remote)
    # Under another name, since a run folder takes two arms of one name for two versions of the same arm.
    names = {"label": f"{stored.label} (baseline)", "scaffold": f"{stored.scaffold} (baseline)"}
    info = stored.model_copy(update={**names, "prices": {}})
    arm = replace(
        today, info=info, model=model, strategy=load_compactor(stored.compaction), experiment=experiment
    )
    yield arm
    if not today.scaffold.outside and not today.harbor_scaffold:  # the wording for Harbor is not stored
        yield replace(arm, scaffold=_scaffold(stored, today.scaffold))


def _scaffold(stored: ArmInfo, today: Scaffold) -> Scaffold:
    content = stored.content["scaffold"]
    data = {key: value for key, value in content.items() if key not in ("files", "agent")}
    now = today.settings.model_dump()
    for key in LOCATIONS.keys() & data.keys():
        data[key] = {name: now[key][name] for name in data[key]} if key in ("hooks", "mcp") else now[key]
    data["tools"] = {tool["name"]: _tool_entry(tool, today) for tool in content.get("tools", ())}
    return Scaffold.of(stored.scaffold, validate(ScaffoldSettings, data, stored.label), Path(stored.scaffold))


def _tool_entry(stored: dict[str, Any], today: Scaffold) -> dict[str, Any]:
    properties = stored["parameters"].get("properties", {})
    entry = {
        "description": stored["description"],
        "parameters": {
            name: each["description"] for name, each in properties.items() if "description" in each
        },
        "read_only": stored["read_only"],
        "settings": stored["settings"],
    }
    if (tool := today.tool_defs.get(stored["name"])) and bool(tool.code) == ("source" in stored):
        offered = (*tool.spec.parameters.get("properties", ()), *tool.hidden)
        entry["use"] = today.settings.tools[stored["name"]].use
        entry["hide"] = [name for name in offered if name not in properties]
    return entry
