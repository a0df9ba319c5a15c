"""The stand-in's chat completions, as strict as the strictest of the servers that offer them."""

import json
import uuid

from scaffoldbench.record.usage import Usage
from tests.support.standin_common import (
    TOOL_NAME,
    Answer,
    Refusal,
    Seen,
    chained,
    count_tokens,
    generate,
    halves,
    joined,
    require,
)

_FIELDS = {
    *("model", "messages", "tools", "tool_choice", "stream", "stream_options", "max_tokens"),
    *("max_completion_tokens", "reasoning_effort", "temperature", "top_p"),
    *("parallel_tool_calls", "response_format"),
}


def answer(server, body, headers, *, broken):
    require(not body.keys() - _FIELDS, f"Unrecognized request argument: {body.keys() - _FIELDS}")
    require(body.get("tools") != [], "'tools': empty array")
    require("max_tokens" not in body or not body["model"].startswith("gpt"), "Use 'max_completion_tokens'")
    tools = [tool["function"] for tool in body.get("tools", [])]
    require(all(TOOL_NAME.fullmatch(tool["name"]) for tool in tools), "tools: name does not match pattern")
    messages = [{**message, "content": joined(message.get("content"))} for message in body["messages"]]
    calls = _check_messages(messages)
    positions, key, tokens = [], body["model"], 0
    for part in [*tools, *messages]:
        text = (
            json.dumps(part)
            if "role" not in part
            else part["content"] + json.dumps(part.get("tool_calls", ""))
        )
        key, tokens = chained(key, json.dumps(part)), tokens + count_tokens(text) + 3
        positions.append((key, tokens))
    if tokens > server.window:
        raise Refusal(
            f"This model's maximum context length is {server.window}", code="context_length_exceeded"
        )
    read, _ = server.cache.use(positions, range(len(positions)), look_back=1)

    def said_by(role):
        return [message["content"] for message in messages if message["role"] == role]

    names, turn = [tool["name"] for tool in tools], len(said_by("assistant"))
    seen = Seen(
        body, "".join(said_by("system")), names, said_by("user"), calls, said_by("tool"), turn, tokens
    )
    limit = min(body.get("max_tokens") or body.get("max_completion_tokens", 128_000), server.window - tokens)
    say, parts, output, cut = generate(server.script, seen, max(1, limit))
    stop = "length" if cut else say.stop or ("tool_calls" if say.calls else "stop")
    counts = {
        "prompt_tokens": tokens,
        "completion_tokens": output,
        "total_tokens": tokens + output,
        "prompt_tokens_details": {"cached_tokens": read},
    }
    closing = [_chunk(body, choices=[{"index": 0, "delta": {}, "finish_reason": stop}])]
    if body.get("stream_options", {}).get("include_usage"):
        closing.append(_chunk(body, choices=[], usage=counts))
    content = [_chunk(body, choices=[{"index": 0, "delta": delta}]) for delta in _deltas(parts)]
    usage = Usage(input=tokens - read, cache_read=read, output=output)
    choice = {"index": 0, "message": _message(parts), "finish_reason": stop}
    whole = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": body["model"]}
    whole |= {"choices": [choice], "usage": counts}
    return Answer([], content, [*closing, "data: [DONE]\n\n"], Usage(), usage, whole)


def _message(parts):
    calls = [
        {
            "id": f"call_{uuid.uuid4().hex[:20]}",
            "type": "function",
            "function": {"name": name, "arguments": text},
        }
        for kind, name, text in parts
        if kind == "call"
    ]
    text = "".join(text for kind, _, text in parts if kind == "text")
    return {"role": "assistant", "content": text or None, **({"tool_calls": calls} if calls else {})}


def _check_messages(messages):
    calls, waiting = [], set()
    require(messages and messages[-1]["role"] in ("user", "tool"), "the last message must be the user's")
    for index, message in enumerate(messages):
        place = f"messages[{index}]"
        require(message["role"] != "system" or index == 0, f"{place}: the system message must come first")
        require(message["content"] or message.get("tool_calls"), f"{place}: content must not be empty")
        if message["role"] == "tool":
            require(message["tool_call_id"] in waiting, f"{place}: must answer a preceding tool call")
            waiting.remove(message["tool_call_id"])
            continue
        require(not waiting, f"{place}: tool calls did not have response messages")
        for call in message.get("tool_calls", []):
            require(call["id"] not in waiting, f"{place}: duplicate tool call id")
            require(TOOL_NAME.fullmatch(call["function"]["name"]), f"{place}: name does not match pattern")
            waiting.add(call["id"])
            try:
                calls.append((call["function"]["name"], json.loads(call["function"]["arguments"])))
            except ValueError:
                raise Refusal(f"{place}: the arguments are not JSON") from None
    require(not waiting, "tool calls did not have response messages")
    return calls


def _deltas(parts):
    yield {"role": "assistant", "content": None}
    index = 0
    for kind, name, text in parts:
        if kind == "call":
            yield {
                "tool_calls": [
                    {"index": index, "id": f"call_{uuid.uuid4().hex[:20]}", "function": {"name": name}}
                ]
            }
            yield from (
                {"tool_calls": [{"index": index, "function": {"arguments": half}}]} for half in halves(text)
            )
            index += 1
        else:
            yield from ({"content" if kind == "text" else "reasoning_content": half} for half in halves(text))


def _chunk(body, **fields):
    return f"data: {json.dumps({'object': 'chat.completion.chunk', 'model': body['model'], **fields})}\n\n"
