"""OpenAI's Chat Completions API."""

import time
import uuid
from collections.abc import Iterable, Iterator

from pydantic_core import to_json

from scaffoldbench.gateway.protocol import ApiError, arguments_text, openai_error, runs_at_provider
from scaffoldbench.gateway.request_builder import ATTACHMENT, RequestBuilder
from scaffoldbench.model.wire import Json, parse_call
from scaffoldbench.record.messages import Block, Reply, Text, Thinking

_STOPS = {"max_tokens": "length", "refusal": "content_filter"}


class ChatApi:
    """An `Api`."""

    fields: frozenset[str] = frozenset(
        (
            *("model", "messages", "tools", "tool_choice", "parallel_tool_calls", "stream", "stream_options"),
            *("max_tokens", "max_completion_tokens", "n", "stop", "seed", "temperature", "top_p", "top_k"),
            *(
                "min_p",
                "frequency_penalty",
                "presence_penalty",
                "repetition_penalty",
                "logit_bias",
                "logprobs",
            ),
            *("top_logprobs", "response_format", "reasoning_effort", "verbosity", "chat_template_kwargs"),
            *("prompt_cache_key", "prompt_cache_retention", "metadata", "store", "user", "safety_identifier"),
            "service_tier",
        )
    )
    ping = b": waiting\n\n"

    def read(self, body: Json, request: RequestBuilder) -> None:
        if body.get("n") not in (None, 1):
            raise ApiError("forbidden", "`n` must be 1. Make a call for each reply.")
        for tool in body.get("tools") or ():
            if tool["type"] != "function":
                raise runs_at_provider(tool["type"])
            function = tool["function"]
            request.tool(function["name"], function.get("description"), function.get("parameters"))
        for message in body["messages"]:
            texts = _texts(message.get("content"))
            match message["role"]:
                case "system" | "developer":
                    request.system(texts)
                case "assistant":
                    request.assistant(_assistant_blocks(message, "".join(texts)))
                case "tool":
                    request.add_result(message["tool_call_id"], "\n".join(texts))
                case _:
                    request.user(block for text in texts for block in request.user_text(text))
        choice, stop = body.get("tool_choice"), body.get("stop")
        limits = [
            body[name] for name in ("max_tokens", "max_completion_tokens") if body.get(name) is not None
        ]
        request.sampling(
            limits[0] if len(set(limits)) == 1 else None,  # servers differ on which of two they obey
            temperature=body.get("temperature"),
            top_p=body.get("top_p"),
            stop=[stop] if isinstance(stop, str) else stop,
            tool_choice=choice.get("function") if isinstance(choice, dict) else choice,
            schema=((body.get("response_format") or {}).get("json_schema") or {}).get("schema"),
            parallel_tool_calls=body.get("parallel_tool_calls"),
        )

    def response(self, reply: Reply, body: Json) -> Json:
        usage = reply.bill.usage
        calls = [
            {
                "id": c.id,
                "type": "function",
                "function": {"name": c.name, "arguments": arguments_text(c)},
            }
            for c in reply.message.calls
        ]
        message = {"role": "assistant", "content": reply.message.text} | (
            {"tool_calls": calls} if calls else {}
        )
        stop = _STOPS.get(reply.stop, "tool_calls" if calls else "stop")
        return {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": stop}],
            "usage": {
                "prompt_tokens": usage.prompt,
                "completion_tokens": usage.output,
                "total_tokens": usage.total,
                "prompt_tokens_details": {"cached_tokens": usage.cache_read},
            },
        }

    def events(self, response: Json) -> Iterator[Json]:
        chunk = {key: response[key] for key in ("id", "created", "model")} | {
            "object": "chat.completion.chunk"
        }
        [choice] = response["choices"]
        delta = dict(choice["message"])
        if calls := delta.get("tool_calls"):
            delta["tool_calls"] = [{"index": index, **call} for index, call in enumerate(calls)]
        yield chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
        yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
        yield chunk | {"choices": [], "usage": response["usage"]}

    def encode_stream(self, events: Iterable[Json], body: Json) -> bytes:
        # We always ask for the usage. Its chunk has no choice, which breaks a client that did not.
        wants_usage = (body.get("stream_options") or {}).get("include_usage")
        chunks = (to_json(event) for event in events if wants_usage or event.get("choices"))
        return b"".join(b"data: %s\n\n" % chunk for chunk in (*chunks, b"[DONE]"))

    def error(self, error: ApiError) -> Json:
        return openai_error(error)

    def error_event(self, error: ApiError) -> bytes:
        return b"data: %s\n\n" % to_json(self.error(error))


def _assistant_blocks(message: Json, text: str) -> Iterator[Block]:
    for name in ("reasoning_content", "reasoning"):
        if isinstance(reasoning := message.get(name), str) and reasoning:
            yield Thinking(text=reasoning, wire={"field": name})
    if text:
        yield Text(text=text)
    for call in message.get("tool_calls") or ():
        function = call["function"]
        yield parse_call(call["id"], function["name"], function["arguments"], taken=set(), cut=False)


def _texts(content: str | list[Json] | None) -> list[str]:
    return [content] if isinstance(content, str) else list(map(_text, content or ()))


def _text(part: Json) -> str:
    match part:
        case {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
            return text
        case {"type": "image_url", "image_url": {"url": str(url)}} if url.startswith("data:"):
            return ATTACHMENT
        case {"type": "file", "file": {"file_data": str(url), **rest}} if url.startswith("data:") and not (
            rest.keys() - {"filename"}
        ):
            return ATTACHMENT
        case _:
            raise runs_at_provider(part["type"])
