"""The client for the Chat Completions API, as OpenAI, vLLM, llama.cpp and Ollama serve it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from types import ModuleType
from typing import Any

from scaffoldbench.errors import InputError
from scaffoldbench.model.failure import CallFailed
from scaffoldbench.model.prices import listing
from scaffoldbench.model.responses import ResponsesAccumulator
from scaffoldbench.model.sdk import SdkModel, base_url, variable
from scaffoldbench.model.settings import ModelSettings, OpenAISettings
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
from scaffoldbench.record.messages import Block, Message, Reply, ReplyStop, Request, Text, Thinking
from scaffoldbench.record.tokens import text_tokens
from scaffoldbench.record.usage import Bill, read_usages
from scaffoldbench.record.wire import CHAT, RESPONSES, WireRequest

_STOPS: dict[str, ReplyStop] = {"length": "max_tokens", "content_filter": "refusal"}
_ABORTED = ("abort", "error", "insufficient_system_resource")
_REASONING_FIELDS = ("reasoning_content", "reasoning")


class OpenAIModel(SdkModel[OpenAISettings]):
    """A model named `openai/ID`."""

    sdk = "openai"
    variables = ("OPENAI_API_KEY", "OPENAI_BASE_URL")

    def connect(self, sdk: ModuleType, **common: Any) -> Any:
        key, url = variable("OPENAI_API_KEY"), base_url("OPENAI_BASE_URL", "https://api.openai.com/v1")
        return sdk.OpenAI(api_key=key or "none", base_url=url, **common)

    def post(self, request: Request) -> tuple[str, bytes, Json]:
        settings, options = self.settings, dict(request.options)
        if "context_management" in options:
            raise InputError(f"`{self.name}` has no server-side context management. Use another compaction.")
        options.pop("cache", None)
        options.pop("cache_after", None)
        sampling = options.pop(SAMPLING, {})
        longest = settings.max_tokens or min(
            sampling.get("max_tokens") or settings.max_output, settings.max_output
        )
        fields = {
            "model": self.id,
            "stream": True,
            "stream_options": {"include_usage": True},
            self._max_tokens_field: options.pop("max_tokens", longest),
            "reasoning_effort": settings.effort,
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "tools": [{"type": "function", "function": tool.model_dump()} for tool in request.tools] or None,
        }
        system = "\n\n".join(filter(None, map(plain_text, request.system)))
        opening = encode({"role": "system", "content": system}) if system else b""
        fields = _translated(sampling) | without_none(fields) | options
        messages = _alternating(request.messages) if request.wire else request.messages
        body = request_body(fields, [opening, *map(_encoded, messages)])
        return "/chat/completions", body, {"security": {"bearer_auth": True}}

    def speaks(self, path: str) -> bool:
        """Other servers have no Responses API, or only a part of it."""
        return path == CHAT or (path == RESPONSES and self._is_openais)

    def forward(self, wire: WireRequest) -> tuple[str, Json]:
        return wire.path.removeprefix("/v1"), {"security": {"bearer_auth": True}, "headers": wire.headers}

    def overrides(self, wire: WireRequest, max_tokens: int | None) -> Json:
        settings, body = self.settings, wire.body
        fields: Json = {"temperature": settings.temperature, "top_p": settings.top_p}
        if wire.path == RESPONSES:
            reasoning = settings.effort and (body.get("reasoning") or {}) | {"effort": settings.effort}
            return without_none(fields | {"max_output_tokens": max_tokens, "reasoning": reasoning})
        given: list[str] = [name for name in ("max_tokens", "max_completion_tokens") if name in body]
        fields |= dict.fromkeys(given or [self._max_tokens_field], max_tokens)
        if wire.streams:  # or the server would report no tokens
            fields["stream_options"] = (body.get("stream_options") or {}) | {"include_usage": True}
        return without_none(fields | {"reasoning_effort": settings.effort})

    def accumulator(self, request: Request, forwarded: WireRequest | None) -> StreamAccumulator:
        kind = ResponsesAccumulator if forwarded and forwarded.path == RESPONSES else _Accumulator
        return kind(self.name, self.settings, request, forwarded)

    @property
    def _is_openais(self) -> bool:
        return not variable("OPENAI_BASE_URL") or bool(listing(self.name) and "oss" not in self.id)

    @property
    def _max_tokens_field(self) -> str:
        """OpenAI's models need the first, and Ollama knows only the second."""
        return "max_completion_tokens" if self._is_openais else "max_tokens"


def _alternating(messages: Sequence[Message]) -> list[Message]:
    """Outside agents send several user messages in a row, which many chat templates refuse."""
    runs = groupby(messages, key=lambda message: message.role)
    return [
        Message(role=role, blocks=tuple(b for message in run for b in message.blocks)) for role, run in runs
    ]


def _translated(sampling: Json) -> Json:
    choice, fields = sampling.get("tool_choice"), ("temperature", "top_p", "stop", "parallel_tool_calls")
    response_format: Json | None = {"type": "json_object"} if sampling.get("json_mode") else None
    if schema := sampling.get("schema"):
        response_format = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
    return without_none(
        {
            **{key: sampling.get(key) for key in fields},
            "tool_choice": {"type": "function", "function": choice} if isinstance(choice, dict) else choice,
            "response_format": response_format,
        }
    )


def _wire_message(message: Message) -> list[Json]:
    text = "\n\n".join(filter(None, map(plain_text, message.blocks)))
    if message.role == "user":
        results = [
            {"role": "tool", "tool_call_id": result.call_id, "content": result_text(result)}
            for result in message.results
            if result.call_id is not None
        ]
        return [*results, {"role": "user", "content": text}] if text else results
    calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {
                "name": sendable_name(call),
                "arguments": json.dumps(call.arguments, ensure_ascii=False),
            },
        }
        for call in message.calls
        if call.id is not None
    ]
    # Many chat templates insist that roles alternate, so an empty reply cannot be left out.
    wire: Json = {"role": "assistant", "content": text or ("" if calls else "(no reply)")}
    if calls:
        wire["tool_calls"] = calls
    for block in message.blocks:
        if isinstance(block, Thinking) and "field" in block.wire:
            wire[block.wire["field"]] = block.text
    return [wire]


_encoded = Encoder(_wire_message)


@dataclass
class _Call:
    id: str | None
    name: str = ""
    arguments: list[str] = field(default_factory=list)


class _Accumulator(StreamAccumulator):
    def __init__(
        self, model: str, settings: ModelSettings, request: Request, forwarded: WireRequest | None
    ) -> None:
        super().__init__(model, settings, request, forwarded)
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._reasoning_field = ""
        self._calls: list[_Call] = []
        self._open_calls: dict[int | None, _Call] = {}
        self._usage: Json | None = None
        self._details: Json = {}

    def feed(self, event: Json) -> None:
        self._details["served_by"] = event.get("model") or self._details.get("served_by")
        self._usage = event.get("usage") or self._usage
        for choice in event.get("choices") or ():
            delta = choice.get("delta") or {}
            self._text.append(delta.get("content") or "")
            if name := next(filter(delta.get, _REASONING_FIELDS), None):
                self._reasoning_field = name
                self._reasoning.append(delta[name])
            if delta.get("refusal"):
                self._details["refusal"] = self._details.get("refusal", "") + delta["refusal"]
            for piece in delta.get("tool_calls") or ():
                self._extend_call(piece)
            if choice.get("finish_reason"):
                self._details["stop_reason"] = choice["finish_reason"]

    def feed_whole(self, response: Json) -> None:
        [choice] = response["choices"]
        message = choice["message"]
        calls = [{**call, "index": index} for index, call in enumerate(message.get("tool_calls") or ())]
        delta = {
            "delta": {**message, "tool_calls": calls},
            "finish_reason": choice.get("finish_reason") or "stop",
        }
        self.feed({**response, "choices": [delta]})

    def _extend_call(self, piece: Json) -> None:
        function, call = piece.get("function") or {}, self._open_calls.get(piece.get("index"))
        # Some servers give every call the same index, or none.
        if call is None or (function.get("name") and call.name and piece.get("id") != call.id):
            call = self._open_calls[piece.get("index")] = _Call(piece.get("id"))
            self._calls.append(call)
        call.name = function.get("name") or call.name
        arguments = function.get("arguments") or ""
        call.arguments.append(arguments if isinstance(arguments, str) else json.dumps(arguments))

    def bill(self) -> Bill | None:
        if not self._details:
            return None
        if not self._usage or not self._usage.get("prompt_tokens"):
            arguments = [piece for call in self._calls for piece in call.arguments]
            return self.estimated_bill(text_tokens("".join(self._text + self._reasoning + arguments)))
        return self.priced(read_usages([self._usage])[0])

    def reply(self) -> Reply | None:
        if "stop_reason" not in self._details:
            return None
        if (reason := self._details["stop_reason"]) in _ABORTED:
            raise CallFailed("outage", f"The server broke off its reply ({reason}).", self.bill())
        stop = "refusal" if "refusal" in self._details else _STOPS.get(reason, "end")
        blocks: list[Block] = []
        if self._reasoning:
            blocks.append(Thinking(text="".join(self._reasoning), wire={"field": self._reasoning_field}))
        if text := "".join(self._text):
            blocks.append(Text(text=text))
        taken: set[str] = set()
        for call in self._calls:
            blocks.append(
                parse_call(call.id, call.name, "".join(call.arguments), taken=taken, cut=stop != "end")
            )
        return Reply(
            message=Message(role="assistant", blocks=() if stop == "refusal" else tuple(blocks)),
            stop="tool_use" if stop == "end" and self._calls else stop,
            bill=self.bill() or self.estimated_bill(),
            details=self._details,
        )
