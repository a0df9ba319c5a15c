"""One agent's system prompt and tools, and the calls to its scaffold's features."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise

from scaffoldbench.agent.edit_advice import editors_among, how_to_edit, is_edit
from scaffoldbench.agent.features.base import REFUSED_BY, Feature, Proceed
from scaffoldbench.agent.tool_def import ToolDef
from scaffoldbench.config import suggest
from scaffoldbench.context.actions import guess_kind
from scaffoldbench.context.output_filter import OutputSettings
from scaffoldbench.context.turns import is_bound
from scaffoldbench.formatting import encodable
from scaffoldbench.model.unparsed_call import leaves_a_call_in_text
from scaffoldbench.record.messages import (
    Message,
    Observation,
    Request,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    ToolSpec,
)
from scaffoldbench.sandbox.protocol import SandboxBroken
from scaffoldbench.tools.protocol import ToolError, Workspace
from scaffoldbench.tools.textfile import relative_path

_IN_A_NOTE = "This came as thinking, so nothing was changed. Write it in a reply that calls no tool."
_IN_THE_TEXT = "Your reply has a tool call in its text, which was not run. Make it as a real tool call."
_UNPARSED = ToolCall(id=None, name="tool_call", arguments={}, malformed=_IN_THE_TEXT)


class Toolbox:
    """Builds each request from the prompt and the visible tools, and runs tool calls."""

    def __init__(
        self,
        system: str,
        tool_defs: Mapping[str, ToolDef],
        features: Sequence[Feature],
        workspace: Workspace,
        output: OutputSettings,
    ) -> None:
        self.tool_defs = dict(tool_defs)
        self.features = features
        self._system = [Text(text=system.strip())] if system.strip() else []
        self._workspace = workspace
        self._output = output
        self._started: list[Feature] = []
        self._specs: dict[str, ToolSpec] = {}

    def on_start(self, task: str) -> Message:
        """Set everything up, and return the opening message."""
        for feature in self.features:
            feature.on_start()
            self._started.append(feature)
            self.tool_defs |= {tool_def.spec.name: tool_def for tool_def in feature.tools()}
            self._system += feature.system()
        for name, tool_def in self.tool_defs.items():
            self._specs[name] = tool_def.spec_with_limits(self._workspace.command_seconds, self._output)
            if tool_def.prepare:
                tool_def.prepare(self._workspace)
        added = (text for feature in self.features for text in feature.initial_context())
        return Message(role="user", blocks=(Text(text=task), *added))

    def on_end(self) -> None:
        for feature in reversed(self._started):
            with suppress(SandboxBroken):
                feature.on_end()

    def request(self, history: Iterable[Message]) -> Request:
        tool_defs = self.visible_tools()
        written = (
            Text(text=tool.spec.description, segment="tool_definitions")
            for tool in tool_defs
            if tool.is_text_tool
        )
        specs = tuple(self._specs[tool.spec.name] for tool in tool_defs if not tool.is_text_tool)
        return Request.model_construct(
            system=(*self._system, *written), tools=specs, messages=tuple(history), options={}
        )

    def visible_tools(self) -> list[ToolDef]:
        return [tool_def for tool_def in self.tool_defs.values() if not self._hidden_reason(tool_def)]

    def calls_in(self, reply: Message, offered: Sequence[ToolSpec]) -> list[ToolCall]:
        """The reply's actions. Those in its text come first, as the text does."""
        # Claude returns a long note before a tool call as thinking, and in other words than it wrote.
        notes = [
            b.text
            for b, then in pairwise(reply.blocks)
            if isinstance(b, Thinking) and is_bound(b) and isinstance(then, ToolCall)
        ]
        lost = [call.model_copy(update={"malformed": _IN_A_NOTE}) for call in self._written("\n".join(notes))]
        unparsed = [_UNPARSED] if leaves_a_call_in_text(reply, offered) else []
        return (self._written(reply.text) or lost) + reply.calls + unparsed

    def run(self, call: ToolCall) -> Observation:
        """Run a call. One that is invalid, in any format, becomes an error message for the model."""
        if call == _UNPARSED:
            details = {"outcome": "malformed", "unparsed_tool_call": True}
            return Observation(text=_IN_THE_TEXT, is_error=True, details=details)
        tool_def = self.tool_defs.get(call.name)
        if tool_def is None or (tool_def.is_text_tool and call.id is not None):
            if tool_def.edit_format if tool_def else is_edit(call):
                return self._refuse_edit(call)
            others = [other.spec.name for other in self.visible_tools() if not other.is_text_tool]
            advice = "Write it in your reply instead." if tool_def else suggest(call.name, others)
            return Observation(text=f"There is no tool `{call.name}`. {advice}", is_error=True)
        if why := self._hidden_reason(tool_def):
            return Observation(text=why, is_error=True, details={REFUSED_BY: "withheld"})
        proceed: Proceed = partial(self._use, tool_def)
        for feature in reversed(self.features):
            proceed = partial(feature.wrap_tool_call, proceed=proceed)
        return proceed(call)

    def format_result(self, result: ToolResult) -> ToolResult:
        for feature in self.features:
            result = feature.format_result(result)
        return result

    def next_user_message(self, results: Sequence[ToolResult]) -> Message | None:
        """`None` ends the loop: the model called no tool, and no feature added any text."""
        after_step = [text for feature in self.features for text in feature.after_step(results)]
        return Message(role="user", blocks=(*results, *after_step)) if results or after_step else None

    def _refuse_edit(self, call: ToolCall) -> Observation:
        """Answer a call to an edit tool that is not here. It is a failed edit in the scaffold's format."""
        editors = editors_among(self.tool_defs.values())
        withheld = self._hidden_reason(editors[0]) if editors else None
        advice = withheld or how_to_edit(self.visible_tools())
        return Observation(
            text=f"There is no tool `{call.name}`, so nothing was changed. {advice}",
            is_error=True,
            kind="edit",
            path=self._relative(guess_kind(call)[1]),
            details={"format": editors[0].edit_format if editors else "none", "outcome": "wrong_tool"},
        )

    def _written(self, text: str) -> list[ToolCall]:
        return [call for tool in self.tool_defs.values() if tool.is_text_tool for call in tool.calls_in(text)]

    def _hidden_reason(self, tool_def: ToolDef) -> str | None:
        return next(filter(None, (feature.hidden_reason(tool_def) for feature in self.features)), None)

    def _use(self, tool_def: ToolDef, call: ToolCall) -> Observation:
        try:
            result = tool_def.run(call, self._workspace)
        except ToolError as error:
            result = Observation(text=str(error), is_error=True, details=error.details)
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError) as error:
            result = Observation(text=str(error), is_error=True)
        text = encodable(result.text) if result.text.strip() else "[no output]"
        if not tool_def.edit_format:
            return result.model_copy(update={"text": text})
        details = {"format": tool_def.edit_format, **result.details}
        path = result.path or self._relative(call.arguments.get("path"))
        return result.model_copy(update={"text": text, "kind": "edit", "path": path, "details": details})

    def _relative(self, path: object) -> str | None:
        with suppress(ToolError):
            if isinstance(path, str):
                return relative_path(self._workspace, path)
        return None
