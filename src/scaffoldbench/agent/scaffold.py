"""Loading a scaffold: its prompts, its tools and its features."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import jinja2

from scaffoldbench.agent.agent_table import OutsideAgent
from scaffoldbench.agent.features.base import Feature
from scaffoldbench.agent.features.deferred_tools import SEARCH_TOOL, DeferredTools
from scaffoldbench.agent.features.hooks import Hook
from scaffoldbench.agent.features.instructions import Instructions
from scaffoldbench.agent.features.mcp import McpServer
from scaffoldbench.agent.features.output_delimiters import OutputDelimiters
from scaffoldbench.agent.features.planning_phase import Planning
from scaffoldbench.agent.features.repomap import RepoMap
from scaffoldbench.agent.features.rules import Rule
from scaffoldbench.agent.features.skills import SKILL_TOOL, Skills
from scaffoldbench.agent.features.subagents import TASK_TOOL, Subagents
from scaffoldbench.agent.features.tool_padding import ToolPadding
from scaffoldbench.agent.scaffold_file import LOCATIONS, ScaffoldSettings, read_scaffold
from scaffoldbench.agent.tool_def import ToolDef, load_tool
from scaffoldbench.bounds import MAX_SETTINGS_DEPTH, too_deep
from scaffoldbench.config import Spec, suggest
from scaffoldbench.errors import InputError
from scaffoldbench.record.model_names import without_price


@dataclass(frozen=True)
class Scaffold:
    """A scaffold's settings, with its tools and features loaded."""

    name: str
    settings: ScaffoldSettings
    tool_defs: dict[str, ToolDef]
    features: dict[str, Feature]
    """By the key that turns each on, such as `repomap` or `hooks.NAME`."""
    task_template: jinja2.Template
    files: Sequence[Path]
    """The files that it extends, and then its own."""
    outside: OutsideAgent | None = None
    """An agent with a loop of its own, in place of the tools and the features."""
    network: bool = False
    """Whether its task has the network, for the first message to say."""

    @classmethod
    def load(cls, text: str, *, for_harbor: bool = False) -> Self:
        spec = Spec.parse(text)
        files, settings = read_scaffold(spec, for_harbor=for_harbor)
        path = files[-1] if files else Path(spec.name)
        name = str(Spec(path.stem if files else path.name, spec.parameters))
        return cls.of(name, settings, path, files)

    @classmethod
    def of(cls, name: str, settings: ScaffoldSettings, path: Path, files: Sequence[Path] = ()) -> Self:
        """Load what the settings name. `path` is for error messages."""
        if settings.agent:
            _refuse_loop_settings(settings, path)
            outside = OutsideAgent.load(settings.agent, f"{path}: agent")
            return cls(name, settings, {}, {}, _template(settings.task, path), files, outside)
        served = tuple(f"{server}__" for server in settings.mcp)
        tool_defs = {
            name: load_tool(name, entry, f"{path}: tools.{name}")
            for name, entry in settings.tools.items()
            if entry.enabled and not name.startswith(served)
        }
        features = dict(_features(settings, tool_defs, path))
        _check_names(settings, tool_defs, features.values(), path)
        return cls(name, settings, tool_defs, features, _template(settings.task, path), files)

    def content(self, *, for_id: bool) -> dict[str, Any]:
        """What decides its behaviour, wherever its files are. See `experiment/identity.py`."""
        settings = self.settings
        if self.outside:
            return {"task": settings.task, "agent": self.outside.content(for_id=for_id)}
        if for_id and settings.output.model:
            unpriced = settings.output.model_copy(update={"model": without_price(settings.output.model)})
            settings = settings.model_copy(update={"output": unpriced})
        unused = dict.fromkeys(("description", "extends", "format_version", "tools", "harbor"), True)
        content = settings.model_dump(mode="json", exclude={**LOCATIONS, **unused}, exclude_defaults=for_id)
        content["tools"] = [
            {
                **tool_def.spec.model_dump(include={"name", "description", "parameters"}),
                "settings": settings.tools[name].model_dump(mode="json")["settings"],
                "read_only": tool_def.read_only,
                **({"source": tool_def.code.hash(for_id=for_id)} if tool_def.code else {}),
                **({"use": tool_def.builtin} if for_id else {}),
            }
            for name, tool_def in self.tool_defs.items()
        ]
        read = {key: feature.content(for_id=for_id) for key, feature in self.features.items()}
        if for_id:  # as a list, since the order of hooks and rules matters
            return {**content, "files": list(read.items())}
        content["files"] = {key: hashes for key, hashes in read.items() if hashes}
        return {key: value for key, value in content.items() if value}

    def task(self, statement: str, workdir: str) -> str:
        """The first message to the model."""
        return self.task_template.render(statement=statement.strip(), workdir=workdir, network=self.network)


def _refuse_loop_settings(settings: ScaffoldSettings, path: Path) -> None:
    given = settings.model_dump(exclude_defaults=True).keys() - {"agent", "description", "extends", "task"}
    if given:
        raise InputError(
            f"{path}: `{min(given)}` is for scaffolds on our loop, and an [agent] has a loop of its own. "
            "Remove one of them."
        )


def _features(
    settings: ScaffoldSettings, tool_defs: dict[str, ToolDef], path: Path
) -> Iterator[tuple[str, Feature]]:
    """A call passes through them in this order on its way to the tool."""
    if settings.delimit_output:
        yield "delimit_output", OutputDelimiters()
    if settings.instructions:
        yield "instructions", Instructions(settings.instructions)
    for name, hook in settings.hooks.items():
        yield f"hooks.{name}", Hook(name, hook, f"{path}: hooks.{name}")
    for number, (name, rule) in enumerate(settings.rules.items()):
        yield f"rules.{name}", Rule(name, rule, number)
    if settings.skills:
        yield "skills", Skills(settings.skills, f"{path}: skills")
    if settings.repomap:
        yield "repomap", RepoMap(settings.repomap, settings.delimit_output)
    for name, server in settings.mcp.items():
        yield f"mcp.{name}", McpServer(name, server, settings.tools, path)
    if settings.padding:
        yield "padding", ToolPadding(settings.padding)
    if settings.subagent:
        yield "subagent", Subagents(settings.subagent)
    if settings.planning:
        yield "planning", Planning(settings.planning)
    if settings.deferral:
        yield "deferral", DeferredTools(settings.deferral, usual=(*tool_defs, SKILL_TOOL, TASK_TOOL))


def _check_names(
    settings: ScaffoldSettings, tool_defs: dict[str, ToolDef], features: Iterable[Feature], path: Path
) -> None:
    added = {SKILL_TOOL: settings.skills, TASK_TOOL: settings.subagent, SEARCH_TOOL: settings.deferral}
    known = dict(tool_defs)
    for feature in features:
        if isinstance(feature, McpServer | ToolPadding):
            known |= {tool_def.spec.name: tool_def for tool_def in feature.tools()}
    if not known and not settings.mcp and not any(added.values()):
        raise InputError(f'{path}: the scaffold has no tools. Add [tools.bash], or extends = "bash".')
    if taken := [name for name, wanted in added.items() if wanted and name in tool_defs]:
        raise InputError(f"{path}: tools.{taken[0]}: this scaffold adds a tool of that name. Rename yours.")
    names = {*known, *(name for name, wanted in added.items() if wanted)}
    unlisted = tuple(f"{name}__" for name, server in settings.mcp.items() if server.in_sandbox)

    def check(key: str, listed: Iterable[str] | None, valid: Collection[str]) -> None:
        if unknown := [name for name in listed or () if name not in valid and not name.startswith(unlisted)]:
            raise InputError(f"{path}: {key}: there is no tool `{unknown[0]}`. {suggest(unknown[0], valid)}")

    for name, hook in settings.hooks.items():
        check(f"hooks.{name}.tools", hook.tools, names)
    if settings.deferral:
        check("deferral.keep", settings.deferral.keep, names)
    if settings.subagent:
        check("subagent.tools", settings.subagent.tools, known)
    if not unlisted and not any(tool_def.read_only for tool_def in known.values()):
        if settings.planning:
            raise InputError(f"{path}: planning: no tool is read-only. Add one, such as [tools.read_file].")
        if settings.subagent and settings.subagent.tools is None:
            raise InputError(f"{path}: subagent: no tool is read-only. Add one, or list its `tools`.")


def _template(text: str, path: Path) -> jinja2.Template:
    try:
        template: jinja2.Template = jinja2.Template(text, undefined=jinja2.StrictUndefined)
        rendered = template.render(statement="an issue", workdir="/testbed", network=False)
    except RecursionError as error:
        raise too_deep(f"{path}: `task`", MAX_SETTINGS_DEPTH) from error
    except Exception as error:  # a template can raise whatever its expressions do
        raise InputError(
            f"{path}: `task`: {error}. It can use `statement`, `workdir` and `network`."
        ) from error
    if not rendered.strip():
        raise InputError(f"{path}: `task` is empty. Put {{{{ statement }}}} in it.")
    return template
