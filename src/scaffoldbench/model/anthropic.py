"""The client for Anthropic's Messages API."""

import json
from collections import defaultdict
from collections.abc import Mapping
from itertools import chain
from types import ModuleType
from typing import Any

from scaffoldbench.model.prices import price
from scaffoldbench.model.sdk import SdkModel, base_url, variable
from scaffoldbench.model.settings import AnthropicSettings, ModelSettings
from scaffoldbench.model.stream import StreamAccumulator
from scaffoldbench.model.wire import (
    SAMPLING,
    Encoder,
    Json,
    encode,
    parse_call,
    plain_text,
    request_body,
    result_text,
    sendable_name,
    without_none,
)
from scaffoldbench.record.messages import (
    Block,
    Message,
    ProviderBlock,
    Reply,
    ReplyStop,
    Request,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
)
from scaffoldbench.record.tokens import text_tokens
from scaffoldbench.record.usage import Bill, Usage, total_cost, total_usage
from scaffoldbench.record.wire import WireRequest

_STOPS: dict[str, ReplyStop] = {
    "max_tokens": "max_tokens",
    "pause_turn": "pause",
    "compaction": "pause",
    "server_timeout": "max_tokens",
    "refusal": "refusal",
    "schema_enforcement_failed": "malformed",
    "model_context_window_exceeded": "overflow",
}
_THINKING = ("thinking", "redacted_thinking")


class AnthropicModel(SdkModel[AnthropicSettings]):
    """A model named `anthropic/ID`."""

    sdk = "anthropic"
    variables = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL")

    def connect(self, sdk: ModuleType, **common: Any) -> Any:
        key, token = variable("ANTHROPIC_API_KEY"), variable("ANTHROPIC_AUTH_TOKEN")
        url = base_url("ANTHROPIC_BASE_URL", "https://api.anthropic.com")
        return sdk.Anthropic(api_key=key, auth_token=token, base_url=url, open_telemetry=False, **common)

    def post(self, request: Request) -> tuple[str, bytes, Json]:
        settings, options = self.settings, dict(request.options)
        system = [block for text in request.system for block in _wire_block(text)]
        fields: Json = {"model": self.id, "max_tokens": settings.max_output, "stream": True}
        messages = list(map(_encoded, request.messages))
        marks = options.pop("cache_after", ())
        if options.pop("cache", True) and settings.cache_ttl:
            # Two cache breakpoints: after the system prompt, which trials share, and after the last message.
            fields["cache_control"] = {"type": "ephemeral", "ttl": settings.cache_ttl}
            if system:
                system[-1]["cache_control"] = fields["cache_control"]
            for index in {index for index, _ in marks}:
                marked = {block: fields["cache_control"] for message, block in marks if message == index}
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
            fields |= self._translated(sampling, fields)
        body = request_body(fields | options, messages)
        betas = _betas(options)
        return "/v1/messages", body, {"headers": {"anthropic-beta": betas} if betas else {}}

    def forward(self, wire: WireRequest) -> tuple[str, Json]:
        # The SDK sends the key as a bearer token, but agents ask for earlier versions of the API.
        return wire.path, {
            "headers": wire.headers | without_none({"x-api-key": variable("ANTHROPIC_API_KEY")})
        }

    def overrides(self, wire: WireRequest, max_tokens: int | None) -> Json:
        effort, thinking = self.settings.effort, self.settings.thinking
        output_config = effort and (wire.body.get("output_config") or {}) | {"effort": effort}
        if not max_tokens and type(asked := wire.body.get("max_tokens")) is int:
            max_tokens = max(asked, self.settings.room_for_thinking)
        fields = {"max_tokens": max_tokens, "output_config": output_config}
        return without_none(fields | {"thinking": thinking and _thinking(thinking)})

    def accumulator(self, request: Request, forwarded: WireRequest | None) -> StreamAccumulator:
        return _Accumulator(self.name, self.settings, request, forwarded)

    def _translated(self, sampling: Json, fields: Json) -> Json:
        """Current models refuse a temperature, and a forced tool. Both are left out."""
        settings, schema = self.settings, sampling.get("schema")
        asked = max(
            sampling.get("max_tokens") or settings.max_output, settings.min_output * bool(settings.thinking)
        )
        output_format = {"format": {"type": "json_schema", "schema": schema}}
        return without_none(
            {
                "max_tokens": settings.max_tokens or min(asked, settings.max_output),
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


def _betas(options: Json) -> str:
    needed = {
        "compact-2026-01-12" if edit["type"].startswith("compact") else "context-management-2025-06-27"
        for edit in options.get("context_management", {}).get("edits", ())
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
    while content and content[-1]["type"] in _THINKING:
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


class _Accumulator(StreamAccumulator):
    def __init__(
        self, model: str, settings: ModelSettings, request: Request, forwarded: WireRequest | None
    ) -> None:
        super().__init__(model, settings, request, forwarded)
        if forwarded:
            self.cache_ttl = "1h" if any(b'"ttl":"1h"' in part for part in forwarded.all_parts) else "5m"
        self._blocks: dict[int, Json] = {}
        self._pieces: defaultdict[int, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        self._usage: Json | None = None
        self._details: Json = {}

    def feed(self, event: Json) -> None:
        match event.get("type"):
            case "message_start":
                self._usage = dict(event["message"].get("usage") or {})
                self._details["served_by"] = event["message"].get("model")
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
            case "content_block_delta":
                for field, piece in event["delta"].items():
                    if field != "type" and isinstance(piece, str):
                        self._pieces[event["index"]][field].append(piece)
            case "message_delta":
                # These are running totals, so they replace what came before.
                self._usage = (self._usage or {}) | without_none(event.get("usage") or {})
                self._details |= without_none(event["delta"])
                if edits := (event.get("context_management") or {}).get("applied_edits"):
                    self._details["applied_edits"] = edits

    def feed_whole(self, response: Json) -> None:
        self.feed({"type": "message_start", "message": response})
        self._blocks = dict(enumerate(response["content"]))
        delta = {key: response.get(key) for key in ("stop_reason", "stop_sequence", "stop_details")}
        self.feed({**response, "type": "message_delta", "delta": delta})

    def bill(self) -> Bill | None:
        if self._usage is None:
            return None
        iterations = self._usage.get("iterations") or [self._usage]
        usage = total_usage(map(_usage, iterations))
        streamed = "".join(piece for fields in self._pieces.values() for piece in chain(*fields.values()))
        if not usage.prompt:
            return self.estimated_bill(usage.output or text_tokens(streamed))
        if streamed and "stop_reason" not in self._details:
            output = max(usage.output, text_tokens(streamed))
            return self.priced(usage.model_copy(update={"output": output}), estimated=True)
        # Each iteration is billed as a separate request, with its own price tier.
        return Bill(usage=usage, cost_usd=total_cost(map(self._cost, iterations)), cache_ttl=self.cache_ttl)

    def _cost(self, counts: Json) -> float | None:
        # An outside agent can ask for both lifetimes in one request.
        long_writes = (counts.get("cache_creation") or {}).get("ephemeral_1h_input_tokens")
        return price(self.model, _usage(counts), self.cache_ttl, long_writes)

    def reply(self) -> Reply | None:
        if self._usage is None or "stop_reason" not in self._details:
            return None
        stop = _STOPS.get(self._details["stop_reason"], "end")
        blocks = () if stop in ("refusal", "malformed") else self._content(cut=stop != "end")
        message = Message(role="assistant", blocks=blocks)
        details, context_tokens = without_none(self._details), None
        if iterations := self._usage.get("iterations"):
            details["iterations"] = [
                {"type": each["type"], **_usage(each).model_dump()} for each in iterations
            ]
            answers = [each for each in iterations if each["type"] == "message"]
            context_tokens = _usage(answers[-1] if answers else self._usage).prompt
        return Reply(
            message=message,
            stop="tool_use" if stop == "end" and message.calls else stop,
            bill=self.bill() or self.estimated_bill(),
            context_tokens=context_tokens,
            details=details,
        )

    def _content(self, *, cut: bool) -> tuple[Block, ...]:
        blocks: list[Block] = []
        taken: set[str] = set()
        for index, start in self._blocks.items():
            wire = start | {
                field: (start.get(field) or "") + "".join(pieces)
                for field, pieces in self._pieces[index].items()
            }
            if wire["type"] == "text":
                blocks.append(Text(text=wire["text"]))
            elif wire["type"] == "tool_use":
                text = wire.get("partial_json") or (json.dumps(wire["input"]) if wire.get("input") else "")
                blocks.append(parse_call(wire.get("id"), wire["name"], text, taken=taken, cut=cut))
            elif wire["type"] in _THINKING:
                blocks.append(Thinking(text=wire.get("thinking", ""), wire=wire))
            else:
                blocks.append(ProviderBlock(wire=wire))
        return tuple(blocks)


def _usage(counts: Json) -> Usage:
    return Usage(
        input=counts.get("input_tokens") or 0,
        cache_read=counts.get("cache_read_input_tokens") or 0,
        cache_write=counts.get("cache_creation_input_tokens") or 0,
        output=counts.get("output_tokens") or 0,
    )
