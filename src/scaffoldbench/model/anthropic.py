"""The client for Anthropic's Messages API."""

import os
from collections.abc import Mapping
from types import ModuleType
from typing import Any, ClassVar

from scaffoldbench.model.anthropic_reply import THINKING_TYPES, MessagesAccumulator
from scaffoldbench.model.anthropic_sdk import anthropic_client_module
from scaffoldbench.model.dialect import Dialect
from scaffoldbench.model.sdk import Post, SdkModel, url_options
from scaffoldbench.model.settings import AnthropicSettings, variable
from scaffoldbench.model.stream import StreamAccumulator
from scaffoldbench.model.wire import (
    SAMPLING,
    Encoder,
    Json,
    encode,
    plain_text,
    request_body,
    result_text,
    sendable_name,
    with_extra,
    without_none,
)
from scaffoldbench.record.messages import (
    Block,
    Message,
    ProviderBlock,
    Request,
    Thinking,
    ToolCall,
    ToolResult,
)
from scaffoldbench.record.wire import WireRequest


class AnthropicModel(SdkModel[AnthropicSettings]):
    """A model named `anthropic/ID`."""

    variables: ClassVar[tuple[str, ...]] = ("ANTHROPIC_AUTH_TOKEN",)
    caches_automatically: ClassVar[bool] = True
    """Whether the server puts a cache breakpoint after the last message when a request asks it to."""

    def sdk(self) -> ModuleType:
        return anthropic_client_module()

    def connect(self, sdk: ModuleType, **common: Any) -> Any:
        settings = self.settings
        token = None if settings.api_key_env else variable("ANTHROPIC_AUTH_TOKEN")
        # With no address given, a profile may have one. The SDK would take an empty variable for one.
        if settings.base_url or settings.url_variable in os.environ:
            common |= url_options(settings.address)
        return sdk.Anthropic(api_key=self._key, auth_token=token, open_telemetry=False, **common)

    def post(self, request: Request, longest: int, dialect: Dialect) -> Post:
        settings, options = self.settings, dict(request.options)
        options.pop("max_tokens", None)
        system = [block for text in request.system for block in _wire_block(text)]
        fields: Json = {"model": self.id, "max_tokens": longest, "stream": True}
        messages = list(map(_encoded, request.messages))
        marks = list(options.pop("cache_after", ()))
        if options.pop("cache", True) and settings.cache_ttl:
            # Two cache breakpoints: after the system prompt, which trials share, and after the last message.
            mark = {"type": "ephemeral", "ttl": settings.cache_ttl}
            if self.caches_automatically:
                fields["cache_control"] = mark
            else:
                marks += _last_block(request)
            if system:
                system[-1]["cache_control"] = mark
            for index in {index for index, _ in marks}:
                marked = {block: mark for message, block in marks if message == index}
                messages[index] = encode(*_wire_message(request.messages[index], marked))
        if system:
            fields["system"] = system
        if request.tools:
            fields["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                for tool in request.tools
            ]
        if settings.effort:
            fields["output_config"] = {"effort": settings.effort}
        if settings.thinking:
            fields["thinking"] = _thinking(settings.thinking)
        if sampling := options.pop(SAMPLING, None):
            fields |= _translated(sampling, fields)
        fields = with_extra(fields | options, settings.extra)
        betas = _betas(fields)
        headers = {"anthropic-beta": betas} if betas else {}
        accumulator = MessagesAccumulator(self.name, settings, request, None)
        return Post("/v1/messages", request_body(fields, messages), {"headers": headers}, accumulator)

    def longest_reply(self, request: Request) -> int:
        return max(super().longest_reply(request), self.settings.min_output * bool(self.settings.thinking))

    @property
    def chosen_fields(self) -> dict[str, str]:
        chosen = (name for name in ("thinking", "effort") if getattr(self.settings, name))
        return super().chosen_fields | {name: name for name in chosen}

    def forward(self, wire: WireRequest) -> tuple[str, Json]:
        # The SDK sends the key as a bearer token, but agents ask for earlier versions of the API.
        return wire.path, {"headers": wire.headers | without_none({"x-api-key": self._key})}

    def overrides(self, wire: WireRequest, max_tokens: int | None) -> Json:
        effort, thinking = self.settings.effort, self.settings.thinking
        output_config = effort and (wire.body.get("output_config") or {}) | {"effort": effort}
        if not max_tokens and type(asked := wire.body.get("max_tokens")) is int:
            max_tokens = max(asked, self.settings.room_for_thinking)
        fields = {"max_tokens": max_tokens, "output_config": output_config}
        return without_none(fields | {"thinking": thinking and _thinking(thinking)})

    def accumulator(self, request: Request, forwarded: WireRequest) -> StreamAccumulator:
        return MessagesAccumulator(self.name, self.settings, request, forwarded)

    @property
    def _key(self) -> str | None:
        return variable(self.settings.api_key_env or "ANTHROPIC_API_KEY")


def _last_block(request: Request) -> list[tuple[int, int]]:
    """The place of the block that is sent last. Results go ahead of a message's other blocks."""
    blocks = request.messages[-1].blocks if request.messages else ()
    sent = [(w["type"] != "tool_result", index) for index, b in enumerate(blocks) for w in _wire_block(b)]
    return [(len(request.messages) - 1, max(sent)[1])] if sent else []


def _translated(sampling: Json, fields: Json) -> Json:
    """Current models refuse a temperature, and a forced tool. Both are left out."""
    schema = sampling.get("schema")
    output_format = {"format": {"type": "json_schema", "schema": schema}}
    return without_none(
        {
            "stop_sequences": sampling.get("stop"),
            "tool_choice": _tool_choice(sampling),
            "output_config": schema and fields.get("output_config", {}) | output_format,
        }
    )


def _tool_choice(sampling: Json) -> Json | None:
    if sampling.get("tool_choice") == "none":
        return {"type": "none"}
    is_serial = sampling.get("parallel_tool_calls") is False
    return {"type": "auto", "disable_parallel_tool_use": True} if is_serial else None


def _thinking(setting: str | int) -> Json:
    if isinstance(setting, int):
        return {"type": "enabled", "budget_tokens": setting}
    return {"type": "adaptive", "display": setting} if setting == "summarized" else {"type": setting}


def _betas(fields: Json) -> str:
    needed = {
        "compact-2026-01-12" if edit["type"].startswith("compact") else "context-management-2025-06-27"
        for edit in fields.get("context_management", {}).get("edits", ())
    }
    return ",".join(sorted(needed))


def _wire_message(message: Message, cache_marks: Mapping[int, Json] | None = None) -> list[Json]:
    content = [
        {**wire, "cache_control": cache_marks[index]} if cache_marks and index in cache_marks else wire
        for index, block in enumerate(message.blocks)
        for wire in _wire_block(block)
    ]
    content.sort(key=lambda block: block["type"] != "tool_result")
    # The API rejects a message that is empty or ends in thinking. It merges same-role messages itself.
    while content and content[-1]["type"] in THINKING_TYPES:
        content.pop()
    return [{"role": message.role, "content": content}] if content else []


def _wire_block(block: Block) -> list[Json]:
    if (text := plain_text(block)) is not None:
        return [{"type": "text", "text": text}]
    match block:
        case ToolCall(id=str()):
            return [
                {"type": "tool_use", "id": block.id, "name": sendable_name(block), "input": block.arguments}
            ]
        case ToolResult():
            result = {"type": "tool_result", "tool_use_id": block.call_id, "content": result_text(block)}
            return [{**result, "is_error": True} if block.is_error else result]
        case Thinking() | ProviderBlock() if "type" in block.wire:
            return [block.wire]
        case _:
            return []


_encoded = Encoder(_wire_message)
