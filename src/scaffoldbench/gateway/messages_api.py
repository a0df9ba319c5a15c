"""Anthropic's Messages API."""

import json
import re
import uuid
from collections.abc import Iterable, Iterator

from scaffoldbench.gateway.protocol import ApiError, named_event, runs_at_provider
from scaffoldbench.gateway.request_builder import ATTACHMENT, RequestBuilder
from scaffoldbench.model.wire import Json
from scaffoldbench.record.messages import Block, ProviderBlock, Reply, Text, Thinking, ToolCall

# The agent runs these tools itself. Only their schemas are Anthropic's.
_CLIENT_TOOL = re.compile(r"custom|(bash|text_editor|computer|memory)_\d+")
_STOPS = {"tool_use": "tool_use", "max_tokens": "max_tokens", "refusal": "refusal"}
_ERRORS = {"forbidden": "permission_error", "not_found": "not_found_error"}


class MessagesApi:
    """An `Api`."""

    fields: frozenset[str] = frozenset(
        (
            *(
                "model",
                "messages",
                "system",
                "tools",
                "tool_choice",
                "max_tokens",
                "stream",
                "stop_sequences",
            ),
            *("temperature", "top_p", "top_k", "thinking", "output_config", "output_format", "cache_control"),
            *("context_management", "compaction", "diagnostics", "metadata", "service_tier"),
        )
    )
    ping = named_event({"type": "ping"})

    def read(self, body: Json, request: RequestBuilder) -> None:
        reader = _Reader(request, body.get("tools") or [])
        request.system(map(reader.text, _parts(body.get("system"))))
        for message in body["messages"]:
            parts = _parts(message["content"])
            if message["role"] == "system":
                request.system(map(reader.text, parts))
            elif message["role"] == "assistant":
                request.assistant(map(reader.assistant_block, parts))
            else:
                request.user(block for part in parts for block in reader.user_blocks(part))
        choice = body.get("tool_choice") or {}
        output_format = (body.get("output_config") or {}).get("format") or body.get("output_format") or {}
        choices = {"any": "required", "none": "none", "tool": {"name": choice.get("name")}}
        request.sampling(
            body.get("max_tokens"),
            temperature=body.get("temperature"),
            top_p=body.get("top_p"),
            stop=body.get("stop_sequences"),
            tool_choice=choices.get(choice.get("type", "")),
            schema=output_format.get("schema"),
            parallel_tool_calls=not choice.get("disable_parallel_tool_use"),
        )

    def response(self, reply: Reply, body: Json) -> Json:
        message, usage = reply.message, reply.bill.usage
        text = [{"type": "text", "text": message.text}] if message.text.strip() else []
        calls = [
            {"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in message.calls
        ]
        return {
            "id": f"msg_{uuid.uuid4().hex}",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": [*text, *calls],
            "stop_reason": _STOPS.get(reply.stop, "tool_use" if calls else "end_turn"),
            "stop_sequence": None,
            "usage": {
                "input_tokens": usage.input,
                "cache_read_input_tokens": usage.cache_read,
                "cache_creation_input_tokens": usage.cache_write,
                "output_tokens": usage.output,
            },
        }

    def events(self, response: Json) -> Iterator[Json]:
        opening = {"content": [], "stop_reason": None, "usage": response["usage"] | {"output_tokens": 0}}
        yield {"type": "message_start", "message": response | opening}
        for index, block in enumerate(response["content"]):
            if block["type"] == "text":
                empty, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
            else:
                empty = block | {"input": {}}
                delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
            yield {"type": "content_block_start", "index": index, "content_block": empty}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        delta = {"stop_reason": response["stop_reason"], "stop_sequence": None}
        yield {"type": "message_delta", "delta": delta, "usage": response["usage"]}

    def encode_stream(self, events: Iterable[Json], body: Json) -> bytes:
        # A stream that broke just before its last event is a whole reply, so that event is always ours.
        content = (event for event in events if event["type"] != "message_stop")
        return b"".join(map(named_event, (*content, {"type": "message_stop"})))

    def error(self, error: ApiError) -> Json:
        message = str(error)
        if error.kind == "overflow":  # agents know an overflow by these words
            found = re.search("prompt is too long.*", message)
            message = found[0] if found else f"prompt is too long: {message}"
        details = {"type": _ERRORS.get(error.kind, "invalid_request_error"), "message": message}
        return {"type": "error", "error": details}

    def error_event(self, error: ApiError) -> bytes:
        return named_event(self.error(error))


class _Reader:
    """Reads content blocks. A deferred tool is in the prompt only from when a block refers to it."""

    def __init__(self, request: RequestBuilder, tools: list[Json]) -> None:
        self._request = request
        self._deferred: dict[str, Json] = {}
        for tool in tools:
            self._define(tool, defer=bool(tool.get("defer_loading")))

    def assistant_block(self, part: Json) -> Block:
        match part["type"]:
            case "tool_use":
                return ToolCall(id=part["id"], name=part["name"], arguments=part["input"])
            case "thinking" | "redacted_thinking":
                return Thinking(text=part.get("thinking", ""), wire=part)
            case "compaction":
                return ProviderBlock(wire=part)
            case _:
                return Text(text=self.text(part))

    def user_blocks(self, part: Json) -> Iterable[Block]:
        if part["type"] != "tool_result":
            return self._request.user_text(self.text(part))
        text = "\n".join(map(self.text, _parts(part.get("content"))))
        return [self._request.result(part["tool_use_id"], text, is_error=bool(part.get("is_error")))]

    def text(self, part: Json) -> str:
        match part:
            case {"type": "text"}:
                return str(part["text"])
            case {"type": "image" | "document", "source": {"type": "base64"}}:
                return ATTACHMENT
            case {"type": "document", "source": {"type": "text", "data": text}}:
                return str(text)
            case {"type": "search_result", "content": content} | {
                "type": "document",
                "source": {"type": "content", "content": content},
            }:
                return "\n".join(map(self.text, _parts(content)))
            case {"type": "tool_addition", "tool": tool}:
                return self.text(tool)
            case {"type": "tool_definition", "definition": tool}:
                self._define(tool, defer=False)
                return f"The tool `{tool['name']}` is available."
            case {"type": "tool_reference"}:
                name = part.get("tool_name") or part["name"]
                if tool := self._deferred.get(name):
                    self._define(tool, defer=False)
                return f"The tool `{name}` is available."
            case {"type": "tool_removal"}:
                return json.dumps(part)
            case _:
                raise runs_at_provider(part["type"])

    def _define(self, tool: Json, *, defer: bool) -> None:
        if not _CLIENT_TOOL.fullmatch(tool.get("type") or "custom"):
            raise runs_at_provider(tool["type"])
        if defer:
            self._deferred[tool["name"]] = tool
        else:
            self._request.tool(tool["name"], tool.get("description"), tool.get("input_schema"))


def _parts(content: str | list[Json] | None) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []
