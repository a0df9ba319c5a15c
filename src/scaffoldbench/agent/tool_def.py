"""Tool definitions: a tool with the name, description and settings that a scaffold gives it."""

import copy
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pydantic import Field

from scaffoldbench.config import Config, suggest
from scaffoldbench.context.output_filter import OutputSettings
from scaffoldbench.errors import InputError
from scaffoldbench.record.messages import Observation, ToolCall, ToolSpec
from scaffoldbench.tools.builtin import BUILTIN_TOOLS, READ_ONLY_TOOLS
from scaffoldbench.tools.function import FunctionTool
from scaffoldbench.tools.limits import RESULT_KINDS, describe_limits
from scaffoldbench.tools.protocol import TextTool, Tool, ToolError, Workspace
from scaffoldbench.user_code import UserCode, construct, import_object, is_import_path

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
"""What providers accept."""


class ToolEntry(Config):
    """One of a scaffold's `[tools.NAME]` tables."""

    use: str | None = None
    """A built-in's name, `module:attr` or `file.py:attr`. By default, the name that the model sees."""
    enabled: bool = True
    description: str = ""
    parameters: dict[str, str] = Field(default_factory=dict)
    """Descriptions of the arguments."""
    hide: tuple[str, ...] = ()
    read_only: bool | None = None
    """Whether planners and subagents may have it. Built-in tools know; others are taken to write."""
    settings: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True)
class ToolDef:
    """A tool, and how the model is told about it."""

    tool: Tool
    spec: ToolSpec
    read_only: bool = False
    hidden: tuple[str, ...] = ()
    edit_format: str | None = None
    prepare: Callable[[Workspace], None] | None = None
    """Slow set-up, such as an index, which does not count towards the time limit."""
    builtin: str | None = None
    """Which built-in tool it is, whatever the model knows it as."""
    code: UserCode | None = None
    """Where a user's own tool came from."""

    @property
    def is_text_tool(self) -> bool:
        """Whether the model uses it by writing in its reply instead of by a tool call."""
        return hasattr(self.tool, "find_calls")

    def spec_with_limits(self, seconds: float, output: OutputSettings) -> ToolSpec:
        """Its spec. A built-in tool's description then states its own limits and the output filter's."""
        if not (self.builtin and isinstance(self.tool, FunctionTool)):
            return self.spec
        own = describe_limits(self.builtin, self.tool.settings, self.hidden, seconds)
        parts = self.spec.description, own, output.describe(RESULT_KINDS.get(self.builtin, ()))
        return self.spec.model_copy(update={"description": " ".join(filter(None, parts))})

    def run(self, call: ToolCall, workspace: Workspace) -> Observation:
        if call.malformed:
            raise ToolError(call.malformed, outcome="malformed")
        if hidden := [name for name in self.hidden if name in call.arguments]:
            raise ToolError(f"Invalid arguments: unknown key `{hidden[0]}`. Remove it.", outcome="malformed")
        return self.tool.run(call.arguments, workspace)

    def calls_in(self, text: str) -> list[ToolCall]:
        return self.tool.find_calls(self.spec.name, text) if isinstance(self.tool, TextTool) else []

    def with_overrides(self, entry: ToolEntry, source: str) -> "ToolDef":
        spec = ToolSpec(
            name=self.spec.name,
            description=entry.description.strip() or self.spec.description,
            parameters=_schema_with_overrides(self.spec.parameters, entry, source),
        )
        read_only = self.read_only if entry.read_only is None else entry.read_only
        return replace(self, spec=spec, hidden=entry.hide, read_only=read_only)


def function_tool(name: str, description: str, function: Callable[..., Any], *, read_only: bool) -> ToolDef:
    tool = FunctionTool(function)
    return ToolDef(tool, ToolSpec(name=name, description=description, parameters=tool.parameters), read_only)


def load_tool(name: str, entry: ToolEntry, source: str) -> ToolDef:
    use = entry.use or name
    if not is_import_path(use) and use not in BUILTIN_TOOLS:
        raise InputError(f"{source}: there is no built-in tool `{use}`. {suggest(use, BUILTIN_TOOLS)}")
    code = None if use in BUILTIN_TOOLS else UserCode.load(use, source)
    found = code.found if code else import_object(BUILTIN_TOOLS[use])
    tool = _instantiate(found, entry, source)
    # A function's `check` and `prepare` are given its settings; an object's methods have them already.
    owner, settings = (found, tool.settings) if isinstance(tool, FunctionTool) else (tool, {})
    if check := getattr(owner, "check", None):
        check(**(settings if inspect.signature(check).parameters else {}))
    prepare = getattr(owner, "prepare", None)
    return ToolDef(
        tool,
        ToolSpec(name=name, description=inspect.getdoc(found) or name, parameters=tool.parameters),
        read_only=use in READ_ONLY_TOOLS,
        edit_format=getattr(found, "edit_format", None),
        prepare=partial(prepare, **settings) if prepare else None,
        builtin=None if code else use,
        code=code,
    ).with_overrides(entry, source)


def _instantiate(found: Any, entry: ToolEntry, source: str) -> Tool:
    if inspect.isfunction(found):
        try:
            return FunctionTool(found, entry.settings, f"{source}.settings")
        except InputError:
            raise
        except Exception as error:  # a user's annotations can raise anything
            raise InputError(f"{source}: the tool cannot be made: {error}") from error
    tool = found if inspect.isroutine(found) else construct(found, entry.settings, f"{source}.settings")
    if not isinstance(tool, Tool):
        raise InputError(f"{source}: `{entry.use}` is no function, and has no `parameters` and `run`.")
    return tool


def _schema_with_overrides(original: dict[str, Any], entry: ToolEntry, source: str) -> dict[str, Any]:
    schema = copy.deepcopy(original)
    properties = schema.get("properties", {})
    for name in (*entry.parameters, *entry.hide):
        if name not in properties:
            raise InputError(f"{source}: the tool has no parameter `{name}`. {suggest(name, properties)}")
    for name, description in entry.parameters.items():
        properties[name]["description"] = description
    for name in set(entry.hide):
        if name in schema.get("required", ()):
            raise InputError(f"{source}.hide: `{name}` is required. Hide only parameters with a default.")
        del properties[name]
    return schema
