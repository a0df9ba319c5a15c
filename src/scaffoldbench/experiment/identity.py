"""What identifies an arm.

- `content` describes it in full, defaults included, so that two arms can be compared key by key.
- Its id is a hash of the same content taken `for_id`: without defaults, comments, paths and prices. The
  engine enters it through the numbers in `behaviour.py`, never through its source.
- `user_hash` covers only what the user chose. If an arm's id changes and this does not, an upgrade did it.
"""

from collections.abc import Iterator
from typing import Any

from scaffoldbench.agent.scaffold import Scaffold
from scaffoldbench.config import Spec, read_toml
from scaffoldbench.context.load import Strategy
from scaffoldbench.experiment.behaviour import VERSIONS
from scaffoldbench.experiment.experiment import Experiment
from scaffoldbench.experiment.models import ModelChoice
from scaffoldbench.experiment.released import file_hash, is_released
from scaffoldbench.files import content_hash
from scaffoldbench.model.families import openai_family, uses_responses
from scaffoldbench.model.overflow import usable_input
from scaffoldbench.model.settings import OpenAISettings, settings_of


def arm_content(
    model: ModelChoice, scaffold: Scaffold, strategy: Strategy, experiment: Experiment, *, for_id: bool
) -> dict[str, Any]:
    return {
        "model": _model_for_id(model.spec) if for_id else model.spec,
        "model_source": model.source_hash(for_id=for_id),
        "scaffold": scaffold.content(for_id=for_id) | _own_harbor_wording(scaffold),
        "compaction": strategy.content(for_id=for_id),
        "context_window": model.context_window(experiment),
        "limits": experiment.limits.model_dump(exclude_defaults=for_id),
        "plant_instruction": experiment.plant_instruction,
        "behaviour": _versions(model, scaffold, strategy, experiment),
    }


def user_hash(model: ModelChoice, scaffold: Scaffold, strategy: Strategy, experiment: Experiment) -> str:
    """Of the user's own files, code and options. The names of an arm's parts are compared separately."""
    own_tools = (tool for tool in scaffold.tool_defs.values() if tool.code)
    own_features = (
        feature.content(for_id=True)
        for feature in scaffold.features.values()
        if not (feature.files and all(map(is_released, feature.files)))
    )
    return content_hash(
        [*(file_hash(path) for path in scaffold.files if not is_released(path)), *_own_agent(scaffold)],
        [(tool.code and tool.code.hash(for_id=True), tool.spec.description) for tool in own_tools],
        list(filter(None, own_features)),
        strategy.code and strategy.code.hash(for_id=True),
        strategy.settings.model_dump(mode="json", fallback=repr, include=strategy.given),
        model.source_hash(for_id=True),
        experiment.built_in_file and experiment.built_in_file.name,
        experiment.chosen_by_user(),
    )


def _own_harbor_wording(scaffold: Scaffold) -> dict[str, Any]:
    """The built-in wording is left out, so that it changes no id in runs that have no Harbor task."""
    tables = (read_toml(path).get("harbor") for path in scaffold.files if not is_released(path))
    return {"harbor": own} if (own := list(filter(None, tables))) else {}


def _own_agent(scaffold: Scaffold) -> list[str]:
    if (agent := scaffold.outside) is None:
        return []
    own_files = [digest for path, digest in agent.files.items() if not is_released(path)]
    return [agent.code.hash(for_id=True)] if agent.code else own_files


def _model_for_id(spec: str) -> object:
    settings = settings_of(spec)
    if settings is None:
        return spec
    parameters = settings.model_dump(mode="json", exclude={"price"}, exclude_defaults=True)
    return Spec.parse(spec).name, parameters, settings.max_output


def _versions(
    model: ModelChoice, scaffold: Scaffold, strategy: Strategy, experiment: Experiment
) -> dict[str, int]:
    parts = {
        "loop",
        f"model.{model.spec.partition('/')[0]}",
        f"compaction.{strategy.name}",
        *(f"tools.{tool.builtin}" for tool in scaffold.tool_defs.values()),
        *(f"features.{key.partition('.')[0]}" for key in scaffold.features),
        "features.agent" if scaffold.outside else "loop.tools",
        *["features.plant_instruction"] * experiment.plant_instruction,
        *_openai_parts(model, scaffold, strategy, experiment),
    }
    return {part: version for part, version in VERSIONS.items() if part in parts}


def _openai_parts(
    model: ModelChoice, scaffold: Scaffold, strategy: Strategy, experiment: Experiment
) -> Iterator[str]:
    """The parts of the client for OpenAI's APIs that only some of its arms use."""
    if scaffold.outside or not isinstance(settings_of(model.spec), OpenAISettings):
        return
    if uses_responses(model.spec):
        yield "model.responses"
    compacts, window = strategy.name != "none", model.context_window(experiment)
    if compacts and usable_input(model.spec, window) != window:
        yield "model.usable_input"
    edits_history = compacts or {"deferral", "planning"} & scaffold.features.keys()
    if edits_history and not openai_family(model.spec):  # on Chat Completions, OpenAI's return none
        yield "model.chat_reasoning"
