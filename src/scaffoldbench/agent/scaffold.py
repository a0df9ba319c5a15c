"""A scaffold, ready to use: its prompts, its tools and its features."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import jinja2

from scaffoldbench.agent.features.base import Feature
from scaffoldbench.agent.features.deferred_tools import SEARCH_TOOL, Deferral
from scaffoldbench.agent.features.hooks import Hook
from scaffoldbench.agent.features.instructions import Instructions
from scaffoldbench.agent.features.mcp import McpServer
from scaffoldbench.agent.features.output_delimiters import Delimiters
from scaffoldbench.agent.features.planning import Planning
from scaffoldbench.agent.features.repomap import RepoMap
from scaffoldbench.agent.features.rules import Rule
from scaffoldbench.agent.features.skills import SKILL_TOOL, Skills
from scaffoldbench.agent.features.subagents import TASK_TOOL, Subagents
from scaffoldbench.agent.features.tool_padding import Padding
from scaffoldbench.agent.scaffold_file import LOCATIONS, ScaffoldSettings, read_scaffold
from scaffoldbench.agent.tool_def import ToolDef, code_hash, load_tool
from scaffoldbench.config import Spec, suggest
from scaffoldbench.errors import InputError


@dataclass(frozen=True)
class Scaffold:
    name: str
    settings: ScaffoldSettings
    tool_defs: dict[str, ToolDef]
    features: tuple[Feature, ...]
    task_template: jinja2.Template

    @classmethod
    def load(cls, text: str) -> Self:
        spec = Spec.parse(text)
        path, settings = read_scaffold(spec)
        served = tuple(f"{server}__" for server in settings.mcp)
        tool_defs = {
            name: load_tool(name, entry, f"{path}: tools.{name}")
            for name, entry in settings.tools.items()
            if entry.enabled and not name.startswith(served)
        }
        features = tuple(_features(settings, tool_defs, path))
        _check_names(settings, tool_defs, features, path)
        name = str(Spec(path.stem, spec.parameters))
        return cls(name, settings, tool_defs, features, _template(settings.task, path))

    @property
    def content(self) -> dict[str, Any]:
        """All that decides its behaviour, and nothing that depends on where its files are."""
        unused = {"description": True, "extends": True, "format_version": True}
        content = self.settings.model_dump(mode="json", exclude={**LOCATIONS, **unused, "tools": True})
        content["tools"] = [
            {
                **tool_def.spec.model_dump(),
                "settings": self.settings.tools[name].model_dump(mode="json")["settings"],
                "read_only": tool_def.read_only,
                "source": tool_def.source_hash,
            }
            for name, tool_def in self.tool_defs.items()
        ]
        content["features"] = [[code_hash(type(one).__module__), one.content] for one in self.features]
        # An option that is off is left out, so that adding one to scaffoldbench renames no arm.
        return {key: value for key, value in content.items() if value}

    def task(self, statement: str, workdir: str) -> str:
        return self.task_template.render(statement=statement.strip(), workdir=workdir)


def _features(settings: ScaffoldSettings, tool_defs: dict[str, ToolDef], path: Path) -> Iterator[Feature]:
    """A call passes through them in this order on its way to the tool."""
    if settings.delimit_output:
        yield Delimiters()
    if settings.instructions:
        yield Instructions(settings.instructions)
    for name, hook in settings.hooks.items():
        yield Hook(name, hook, f"{path}: hooks.{name}")
    for number, (name, rule) in enumerate(settings.rules.items()):
        yield Rule(name, rule, number)
    if settings.skills:
        yield Skills(settings.skills, f"{path}: skills")
    if settings.repomap:
        yield RepoMap(settings.repomap, settings.delimit_output)
    for name, server in settings.mcp.items():
        yield McpServer(name, server, settings.tools, path)
    if settings.padding:
        yield Padding(settings.padding)
    if settings.subagent:
        yield Subagents(settings.subagent)
    if settings.planning:
        yield Planning(settings.planning)
    if settings.deferral:
        yield Deferral(settings.deferral, usual=(*tool_defs, SKILL_TOOL, TASK_TOOL))


def _check_names(
    settings: ScaffoldSettings, tool_defs: dict[str, ToolDef], features: tuple[Feature, ...], path: Path
) -> None:
    added = {SKILL_TOOL: settings.skills, TASK_TOOL: settings.subagent, SEARCH_TOOL: settings.deferral}
    known = dict(tool_defs)
    for feature in features:
        if isinstance(feature, McpServer | Padding):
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
        rendered = template.render(statement="an issue", workdir="/testbed")
    except Exception as error:  # a template can raise whatever its expressions do
        raise InputError(f"{path}: `task`: {error}. It can use `statement` and `workdir`.") from error
    if not rendered.strip():
        raise InputError(f"{path}: `task` is empty. Put {{{{ statement }}}} in it.")
    return template
