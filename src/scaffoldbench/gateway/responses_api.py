"""OpenAI's Responses API, without the state that it can keep between calls."""

import json
import time
import uuid
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from scaffoldbench.gateway.protocol import (
    ApiError,
    arguments_text,
    named_event,
    openai_error,
    runs_at_provider,
)
from scaffoldbench.gateway.request_builder import ATTACHMENT, RequestBuilder
from scaffoldbench.model.responses import CUSTOM_INPUT, output_blocks, tool_name
from scaffoldbench.model.wire import CUT_OFF, Json, without_none
from scaffoldbench.record.messages import Reply, Text, ToolCall

_CUSTOM_PARAMETERS = {
    "type": "object",
    "properties": {CUSTOM_INPUT: {"type": "string", "description": "The tool's whole input, as plain text."}},
    "required": [CUSTOM_INPUT],
}
_BEFORE_DELTAS: dict[str, Json] = {"message": {"content": []}, "function_call": {"arguments": ""}}
_INCOMPLETE = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}


class _Tool(NamedTuple):
    namespace: str | None
    definition: Json

    @property
    def name(self) -> str:
        return tool_name(self.namespace, self.definition.get("name") or self.definition["type"])


class ResponsesApi:
    """An `Api`."""

    fields: frozenset[str] = frozenset(
        (
            *(
                "model",
                "input",
                "instructions",
                "tools",
                "tool_choice",
                "parallel_tool_calls",
                "stream",
                "text",
            ),
            *("stream_options", "max_output_tokens", "temperature", "top_p", "top_logprobs", "reasoning"),
            *("include", "store", "truncation", "context_management", "prompt_cache_key", "metadata", "user"),
            *("prompt_cache_retention", "client_metadata", "safety_identifier", "service_tier"),
        )
    )
    ping = b": waiting\n\n"

    def read(self, body: Json, request: RequestBuilder) -> None:
        for tool in _tools(body):
            _define(tool, request)
        request.system(_texts(body.get("instructions")))
        for item in _items(body):
            _read_item(item, request)
        choice, text_format = body.get("tool_choice"), (body.get("text") or {}).get("format") or {}
        request.sampling(
            body.get("max_output_tokens"),
            temperature=body.get("temperature"),
            top_p=body.get("top_p"),
            tool_choice=choice.get("name") and {"name": choice["name"]}
            if isinstance(choice, dict)
            else choice,
            schema=text_format.get("schema"),
            json_mode=text_format.get("type") == "json_object" or None,
            parallel_tool_calls=body.get("parallel_tool_calls"),
        )

    def response(self, reply: Reply, body: Json) -> Json:
        message, usage, tools = reply.message, reply.bill.usage, {tool.name: tool for tool in _tools(body)}
        output = [
            _call_item(call, tools.get(call.name))
            | ({"status": "incomplete"} if call.malformed == CUT_OFF else {})
            for call in message.calls
        ]
        if message.text.strip():
            content = [{"type": "output_text", "text": message.text, "annotations": []}]
            output.insert(0, {"type": "message", "id": _id("msg"), "role": "assistant", "content": content})
        reason = _INCOMPLETE.get(reply.stop)
        return {
            "id": _id("resp"),
            "object": "response",
            "created_at": int(time.time()),
            "model": body["model"],
            "status": "incomplete" if reason else "completed",
            "incomplete_details": reason and {"reason": reason},
            "output": [{"status": "completed"} | item for item in output],
            "usage": {
                "input_tokens": usage.prompt,
                "input_tokens_details": {"cached_tokens": usage.cache_read},
                "output_tokens": usage.output,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": usage.total,
            },
        }

    def events(self, response: Json) -> Iterator[Json]:
        opening: Json = response | {"status": "in_progress", "output": [], "usage": None}
        events = [
            {"type": "response.created", "response": opening},
            *(event for index, item in enumerate(response["output"]) for event in _item_events(index, item)),
            {"type": f"response.{response['status']}", "response": response},
        ]
        return (event | {"sequence_number": number} for number, event in enumerate(events))

    def encode_stream(self, events: Iterable[Json], body: Json) -> bytes:
        return b"".join(map(named_event, events))

    def error(self, error: ApiError) -> Json:
        return openai_error(error)

    def error_event(self, error: ApiError) -> bytes:
        details = self.error(error)["error"]
        details["code"] = details["code"] or "invalid_prompt"
        opening = {"id": _id("resp"), "object": "response", "status": "in_progress", "output": []}
        failed = opening | {"status": "failed", "error": details}
        return b"".join(
            named_event({"type": f"response.{kind}", "sequence_number": number, "response": response})
            for number, (kind, response) in enumerate([("created", opening), ("failed", failed)])
        )


def _items(body: Json) -> list[Json]:
    items: str | list[Json] = body["input"]
    return [{"role": "user", "content": items}] if isinstance(items, str) else items


def _tools(body: Json) -> Iterator[_Tool]:
    """Items can define tools too, as the result of a tool search does."""

    def within(namespace: str | None, definitions: list[Json] | None) -> Iterator[_Tool]:
        for definition in definitions or ():
            if definition["type"] == "namespace":
                yield from within(definition["name"], definition["tools"])
            else:
                yield _Tool(namespace, definition)

    return (tool for holder in (body, *_items(body)) for tool in within(None, holder.get("tools")))


def _define(tool: _Tool, request: RequestBuilder) -> None:
    description = tool.definition.get("description")
    match tool.definition:
        case {"type": "function"} | {"type": "tool_search", "execution": "client"}:
            request.tool(tool.name, description, tool.definition.get("parameters"))
        case {"type": "custom", "format": {"definition": grammar}}:
            request.tool(tool.name, f"{description}\n\nThe input's grammar:\n{grammar}", _CUSTOM_PARAMETERS)
        case {"type": "custom"}:
            request.tool(tool.name, description, _CUSTOM_PARAMETERS)
        case {"type": "apply_patch" | "local_shell"} | {"type": "shell", "environment": {"type": "local"}}:
            request.tool(tool.name, description, None)
        case _:
            raise runs_at_provider(tool.definition["type"])


def _read_item(item: Json, request: RequestBuilder) -> None:
    role = item.get("role")
    kind = item.get("type") or ("message" if role else "item_reference")
    if kind == "item_reference" or kind.startswith("mcp_"):
        raise runs_at_provider(kind)
    if kind == "additional_tools":
        return
    if kind.endswith("_output"):
        found = json.dumps([tool.get("name") for tool in item["tools"]]) if "tools" in item else None
        request.add_result(item.get("call_id") or item["id"], found or "\n".join(_texts(item["output"])))
    elif kind != "message" and (kind == "reasoning" or "content" not in item):
        request.assistant(output_blocks(item))
    elif role == "assistant":
        request.assistant(Text(text=text) for text in _texts(item["content"]))
    elif role in ("system", "developer"):
        request.system(_texts(item["content"]))
    else:
        request.user(block for text in _texts(item["content"]) for block in request.user_text(text))


def _texts(content: str | list[Json] | None) -> list[str]:
    return [content] if isinstance(content, str) else list(map(_text, content or ()))


def _text(part: Json) -> str:
    if (
        part.get("file_id")
        or part.get("file_url")
        or not (part.get("image_url") or "data:").startswith("data:")
    ):
        raise runs_at_provider(part["type"])
    if part.get("type") in ("input_image", "input_file"):
        return ATTACHMENT
    return str(part.get("text", part.get("refusal", json.dumps(part))))


def _call_item(call: ToolCall, tool: _Tool | None) -> Json:
    definition = tool.definition if tool else {"type": "function", "name": call.name}
    if definition["type"] == "tool_search":
        item = {"type": "tool_search_call", "execution": "client", "arguments": call.arguments}
        return item | {"id": _id("ts"), "call_id": call.id}
    named = {
        "call_id": call.id,
        "name": definition.get("name", call.name),
        "namespace": tool and tool.namespace,
    }
    if definition["type"] == "custom":
        text = str(call.arguments.get(CUSTOM_INPUT, ""))
        return without_none({"type": "custom_tool_call", "id": _id("ctc"), "input": text, **named})
    return without_none(
        {"type": "function_call", "id": _id("fc"), "arguments": arguments_text(call), **named}
    )


def _item_events(index: int, item: Json) -> Iterator[Json]:
    place = {"output_index": index, "item_id": item["id"]}
    empty = _BEFORE_DELTAS.get(item["type"], {})
    yield {"type": "response.output_item.added", "output_index": index, "item": {**item, **empty}}
    if item["type"] == "message":
        [part] = item["content"]
        place |= {"content_index": 0}
        yield {"type": "response.content_part.added", **place, "part": part | {"text": ""}}
        yield {"type": "response.output_text.delta", **place, "delta": part["text"], "logprobs": []}
        yield {"type": "response.output_text.done", **place, "text": part["text"], "logprobs": []}
        yield {"type": "response.content_part.done", **place, "part": part}
    elif item["type"] == "function_call":
        yield {"type": "response.function_call_arguments.delta", **place, "delta": item["arguments"]}
        yield {"type": "response.function_call_arguments.done", **place, "arguments": item["arguments"]}
    yield {"type": "response.output_item.done", "output_index": index, "item": item}


def _id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex}"
