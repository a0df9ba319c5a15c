"""Encodes messages as JSON and parses tool calls, for both the Anthropic and the OpenAI client."""

import json
import re
import uuid
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from scaffoldbench.record.messages import Block, Message, Text, ToolCall, ToolResult

Json = dict[str, Any]

CUT_OFF = "This call was cut off by the limit on a reply's length, and did not run. Make it shorter."
NO_OUTPUT = "(no output)"


class Encoder:
    """Encodes messages as JSON, and caches the result, since every later request sends them again."""

    def __init__(self, convert: Callable[[Message], list[Json]]) -> None:
        self._convert = convert
        self._encoded: dict[int, bytes] = {}

    def __call__(self, message: Message) -> bytes:
        key = id(message)
        encoded = self._encoded.get(key)
        if encoded is None:
            encoded = self._encoded[key] = encode(*self._convert(message))
            weakref.finalize(message, self._encoded.pop, key, None).atexit = False
        return encoded


def encode(*items: Json) -> bytes:
    """Items of a JSON array, without its brackets."""
    return json.dumps(items, ensure_ascii=False, separators=(",", ":"))[1:-1].encode(errors="replace")


def request_body(fields: Json, messages: Iterable[bytes]) -> bytes:
    return b'%s,"messages":[%s]}' % (encode(fields)[:-1], b",".join(filter(None, messages)))


def plain_text(block: Block) -> str | None:
    """The text of a block that is sent as text, unless it is blank, which servers refuse."""
    if isinstance(block, ToolResult) and block.call_id is None:
        return result_text(block)
    return block.text if isinstance(block, Text) and block.text.strip() else None


def result_text(result: ToolResult) -> str:
    return result.text if result.text.strip() else NO_OUTPUT


def sendable_name(call: ToolCall) -> str:
    """The call's tool name made valid. A model can produce a name that the server rejects in a request."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "unnamed"


def parse_call(call_id: str | None, name: str, text: str, *, taken: set[str], cut: bool) -> ToolCall:
    """Parse a tool call. Invalid arguments become `{}`, or every later request would be rejected."""
    if not call_id or call_id in taken:
        call_id = f"call_{uuid.uuid4().hex[:16]}"
    taken.add(call_id)
    try:
        arguments = json.loads(text if text.strip() or cut else "{}", parse_constant=_refuse)
        problem = None if isinstance(arguments, Mapping) else "The arguments must be a JSON object."
    except (ValueError, RecursionError) as error:
        problem = CUT_OFF if cut else f"The arguments are not valid JSON ({error}): {text[:200]}"
    return ToolCall(id=call_id, name=name, arguments={} if problem else arguments, malformed=problem)


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not a number")
