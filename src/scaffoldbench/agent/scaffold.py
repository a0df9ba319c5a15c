"""A scaffold, ready to use: its prompts, its tools and its opening context."""

import copy
import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import jinja2

from scaffoldbench import lab
from scaffoldbench.agent.scaffold_file import ScaffoldSettings, ToolEntry, read_scaffold
from scaffoldbench.config import Spec, suggest
from scaffoldbench.errors import InputError
from scaffoldbench.navigation.repomap import map_of_sandbox
from scaffoldbench.record.messages import Message, Observation, Text, ToolCall, ToolSpec
from scaffoldbench.tools.builtin import BUILTIN_TOOLS
from scaffoldbench.tools.function import FunctionTool
from scaffoldbench.tools.protocol import TextTool, Tool, ToolError, Workspace


@dataclass(frozen=True)
class Offer:
    """A tool, as one scaffold presents it."""

    tool: Tool
    spec: ToolSpec
    source_hash: str
    hidden: tuple[str, ...] = ()


@dataclass(frozen=True)
class Scaffold:
    name: str
    settings: ScaffoldSettings
    offers: dict[str, Offer]
    system: tuple[Text, ...]
    specs: tuple[ToolSpec, ...]
    task_template: jinja2.Template

    @classmethod
    def load(cls, text: str) -> Self:
        spec = Spec.parse(text)
        path, settings = read_scaffold(spec)
        offers = {
            name: _offer(name, entry, f"{path}: tools.{name}")
            for name, entry in settings.tools.items()
            if entry.enabled
        }
        system = [Text(text=settings.system.strip())] if settings.system.strip() else []
        specs = []
        for offer in offers.values():
            if isinstance(offer.tool, TextTool):
                system.append(Text(text=offer.spec.description, segment="tool_definitions"))
            else:
                specs.append(offer.spec)
        name = str(Spec(path.stem, spec.parameters))
        return cls(name, settings, offers, tuple(system), tuple(specs), _template(settings.task, path))

    @property
    def content(self) -> dict[str, Any]:
        """All that decides its behaviour, and nothing that depends on where its files are."""
        content = self.settings.model_dump(mode="json", exclude={"description", "extends", "tools"})
        content["tools"] = [
            {
                **offer.spec.model_dump(),
                "settings": self.settings.tools[name].settings,
                "source": offer.source_hash,
            }
            for name, offer in self.offers.items()
        ]
        return content

    def opening(self, workspace: Workspace) -> Message:
        task = self.task_template.render(
            statement=workspace.statement.strip(), workdir=workspace.sandbox.workdir
        )
        blocks = [Text(text=task)]
        if self.settings.repomap:
            repo_map = map_of_sandbox(workspace.sandbox, workspace.statement, self.settings.repomap)
            blocks.append(
                Text(text=f"<repository_map>\n{repo_map}\n</repository_map>", segment="retrieved_code")
            )
        return Message(role="user", blocks=tuple(blocks))

    def calls_in(self, reply: Message) -> list[ToolCall]:
        """The reply's actions. Those in its text come first, as the text does."""
        written = [
            call
            for name, offer in self.offers.items()
            if isinstance(offer.tool, TextTool)
            for call in offer.tool.find_calls(name, reply.text)
        ]
        return written + reply.calls

    def run(self, call: ToolCall, workspace: Workspace) -> Observation:
        """Whatever is wrong with an action, in any format, comes back as an error for the model."""
        try:
            return self._tool_for(call).run(call.arguments, workspace)
        except ToolError as error:
            return Observation(text=str(error), is_error=True)

    def _tool_for(self, call: ToolCall) -> Tool:
        offer = self.offers.get(call.name)
        if offer is None or (call.id is not None and isinstance(offer.tool, TextTool)):
            raise ToolError(
                f"There is no tool `{call.name}`. {suggest(call.name, (s.name for s in self.specs))}"
            )
        if call.malformed:
            raise ToolError(call.malformed)
        if hidden := [name for name in offer.hidden if name in call.arguments]:
            raise ToolError(f"Invalid arguments: unknown key `{hidden[0]}`. Remove it.")
        return offer.tool


def _offer(name: str, entry: ToolEntry, source: str) -> Offer:
    use = entry.use or name
    if not lab.is_reference(use) and use not in BUILTIN_TOOLS:
        raise InputError(f"{source}: there is no built-in tool `{use}`. {suggest(use, BUILTIN_TOOLS)}")
    found = lab.import_object(BUILTIN_TOOLS.get(use, use))
    if check := getattr(found, "check", None):
        check()
    tool = _instantiate(found, entry, source)
    description = entry.description.strip() or inspect.getdoc(found) or name
    spec = ToolSpec(name=name, description=description, parameters=_schema(tool, entry, source))
    return Offer(tool, spec, lab.source_hash(found), entry.hide)


def _instantiate(found: Any, entry: ToolEntry, source: str) -> Tool:
    if inspect.isfunction(found):
        return FunctionTool(found, entry.settings, f"{source}.settings")
    try:
        tool = found(**entry.settings) if inspect.isclass(found) else found
    except (TypeError, ValueError) as error:
        raise InputError(f"{source}.settings: {error}") from error
    if not isinstance(tool, Tool):
        raise InputError(f"{source}: `{entry.use}` is no function, and has no `parameters` and `run`.")
    return tool


def _schema(tool: Tool, entry: ToolEntry, source: str) -> dict[str, Any]:
    schema = copy.deepcopy(tool.parameters)
    properties = schema.get("properties", {})
    for name in (*entry.parameters, *entry.hide):
        if name not in properties:
            raise InputError(f"{source}: the tool has no parameter `{name}`. {suggest(name, properties)}")
    for name, description in entry.parameters.items():
        properties[name]["description"] = description
    for name in entry.hide:
        if name in schema.get("required", ()):
            raise InputError(f"{source}.hide: `{name}` is required. Hide only parameters with a default.")
        del properties[name]
    return schema


def _template(text: str, path: Path) -> jinja2.Template:
    try:
        template: jinja2.Template = jinja2.Template(text, undefined=jinja2.StrictUndefined)
        template.render(statement="", workdir="")
    except jinja2.TemplateError as error:
        raise InputError(f"{path}: `task`: {error}. It can use `statement` and `workdir`.") from error
    return template
