"""Builds our form of an outside agent's request, which the trace, the audit and translation all use."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal

from scaffoldbench.context.actions import guess_kind
from scaffoldbench.model.wire import SAMPLING, Json, without_none
from scaffoldbench.record.messages import (
    Block,
    Message,
    Request,
    Segment,
    Text,
    ToolCall,
    ToolResult,
    ToolSpec,
)
from scaffoldbench.record.wire import WireRequest

ATTACHMENT = "[An image or a file, which only a model with the agent's own protocol is shown.]"

_NO_PARAMETERS = {"type": "object", "properties": {}}


class Headings:
    """Splits an agent's prompts into the audit's segments, at the lines that its scaffold file names."""

    def __init__(self, headings: Mapping[Segment, Sequence[str]]) -> None:
        self._segments = {line: segment for segment, lines in headings.items() for line in lines}

    def split(self, text: str, segment: Segment | None) -> Iterator[Text]:
        start = 0
        found = [line for line in self._segments if line in text]
        for match in re.finditer(f"(?m)^(?:{'|'.join(map(re.escape, found))})", text) if found else ():
            if match.start():
                yield Text(text=text[start : match.start()], segment=segment)
            start, segment = match.start(), self._segments[match[0]]
        yield Text(text=text[start:], segment=segment)


class RequestBuilder:
    """Takes the parts of one request in their order."""

    def __init__(self, workdir: str, headings: Headings) -> None:
        self._workdir = workdir
        self._headings = headings
        self._system: list[Text] = []
        self._tools: dict[str, ToolSpec] = {}
        self._messages: list[tuple[Literal["user", "assistant"], list[Block]]] = []
        self._calls: dict[str | None, ToolCall] = {}
        self._sampling: Json = {}

    def tool(self, name: str, description: str | None, parameters: Json | None) -> None:
        spec = ToolSpec(name=name, description=description or "", parameters=parameters or _NO_PARAMETERS)
        self._tools[name] = spec

    def system(self, texts: Iterable[str]) -> None:
        """After the first message, system text becomes the user's, since few servers take it there."""
        if self._messages:
            self.user(block for text in texts for block in self._headings.split(text, "system_prompt"))
        else:
            self._system += (block for text in texts for block in self._headings.split(text, None))

    def user_text(self, text: str) -> Iterator[Text]:
        return self._headings.split(text, None)

    def user(self, blocks: Iterable[Block]) -> None:
        self._messages.append(("user", list(blocks)))

    def assistant(self, blocks: Iterable[Block]) -> None:
        if not self._messages or self._messages[-1][0] != "assistant":
            self._messages.append(("assistant", []))
        for block in blocks:
            self._messages[-1][1].append(block)
            if isinstance(block, ToolCall):
                self._calls[block.id] = block

    def result(self, call_id: str, text: str, *, is_error: bool = False) -> ToolResult:
        call = self._calls.get(call_id) or ToolCall(id=call_id, name="unknown", arguments={})
        kind, path = guess_kind(call)
        path = path and posixpath.normpath(path).removeprefix(f"{self._workdir}/")
        return ToolResult(call_id=call_id, tool=call.name, text=text, is_error=is_error, kind=kind, path=path)

    def add_result(self, call_id: str, text: str) -> None:
        """For protocols that have a message for each result. We keep a step's results together."""
        if not self._messages or not any(
            isinstance(block, ToolResult) for block in self._messages[-1][1][-1:]
        ):
            self.user(())
        self._messages[-1][1].append(self.result(call_id, text))

    def sampling(self, max_tokens: object, **settings: object) -> None:
        is_limit = type(max_tokens) is int and max_tokens > 0  # -1 means no limit to some servers
        self._sampling = without_none({"max_tokens": max_tokens if is_limit else None, **settings})

    def build(self, wire: WireRequest) -> Request:
        if not self._tools or self._sampling.get("tool_choice") == "auto":
            self._sampling.pop("tool_choice", None)
        if not self._tools or self._sampling.get("parallel_tool_calls"):
            self._sampling.pop("parallel_tool_calls", None)
        return Request.model_construct(
            system=tuple(self._system),
            tools=tuple(self._tools.values()),
            messages=tuple(Message(role=role, blocks=tuple(blocks)) for role, blocks in self._messages),
            options={SAMPLING: self._sampling} if self._sampling else {},
            wire=wire,
        )
