"""Reads replies of OpenAI's Responses API, and the items that replies and requests have in common."""

import json

from scaffoldbench.model.failure import classify_error
from scaffoldbench.model.settings import ModelSettings
from scaffoldbench.model.stream import StreamAccumulator
from scaffoldbench.model.wire import Json, parse_call, without_none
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
)
from scaffoldbench.record.tokens import text_tokens
from scaffoldbench.record.usage import Bill, split_prompt
from scaffoldbench.record.wire import WireRequest

CUSTOM_INPUT = "input"
"""A custom tool takes free text. In the other protocols it is a tool with this one argument."""

_STOPS: dict[str, ReplyStop] = {"max_output_tokens": "max_tokens", "content_filter": "refusal"}
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


def tool_name(namespace: str | None, name: str) -> str:
    """One name for a tool in a namespace, since the other protocols have none."""
    return name if namespace in (None, "functions") else f"{namespace}__{name}"


def output_blocks(item: Json) -> list[Block]:
    """The blocks of an item that a model wrote."""
    match kind := item.get("type", "message"):
        case "message":
            return [Text(text=part.get("text") or part.get("refusal") or "") for part in item["content"]]
        case "reasoning":
            parts = [*(item.get("summary") or ()), *(item.get("content") or ())]
            return [Thinking(text="\n".join(part["text"] for part in parts), wire=item)]
        case "function_call":
            name = tool_name(item.get("namespace"), item["name"])
            return [parse_call(item["call_id"], name, item["arguments"], taken=set(), cut=False)]
        case "custom_tool_call":
            name = tool_name(item.get("namespace"), item["name"])
            return [ToolCall(id=item["call_id"], name=name, arguments={CUSTOM_INPUT: item["input"]})]
        case _ if kind.endswith("_call") and item.get("call_id"):
            arguments = item.get("arguments") or item.get("action") or item.get("operation") or {}
            return [ToolCall(id=item["call_id"], name=kind.removesuffix("_call"), arguments=arguments)]
        case _:
            return [ProviderBlock(wire=item)]


class ResponsesAccumulator(StreamAccumulator):
    """Only a stream's last event has the usage, and it repeats the whole response."""

    def __init__(
        self, model: str, settings: ModelSettings, request: Request, forwarded: WireRequest | None
    ) -> None:
        super().__init__(model, settings, request, forwarded)
        self._has_begun = False
        self._streamed: list[str] = []
        self._items: list[Json] = []
        self._response: Json = {}

    def feed(self, event: Json) -> None:
        self._has_begun = True
        kind = event.get("type")
        if kind in _LAST_EVENTS:
            self._response = event["response"]
        elif kind == "error":
            self._response = {"error": event}
        elif kind == "response.output_item.done":
            self._items.append(event["item"])
        elif isinstance(event.get("delta"), str):
            self._streamed.append(event["delta"])

    def feed_whole(self, response: Json) -> None:
        self.feed({"type": "response.completed", "response": response})

    def bill(self) -> Bill | None:
        if counts := self._response.get("usage"):
            prompt, parts = counts.get("input_tokens") or 0, counts.get("input_tokens_details") or {}
            read, written = parts.get("cached_tokens") or 0, parts.get("cache_write_tokens") or 0
            return self.priced(split_prompt(prompt, read, written, counts.get("output_tokens") or 0))
        # A rate limit or an overflow comes as a failed response, before the model has read anything.
        is_refused = self._response.get("error") and not self._streamed
        if not self._has_begun or is_refused:
            return None
        return self.estimated_bill(text_tokens("".join(self._streamed)))

    def reply(self) -> Reply | None:
        if not (response := self._response):
            return None
        if error := response.get("error"):
            failure = classify_error(200, json.dumps(error), {})
            failure.bill = self.bill() or failure.bill
            raise failure
        blocks = [block for item in response.get("output") or self._items for block in output_blocks(item)]
        message = Message(role="assistant", blocks=tuple(blocks))
        reason = (response.get("incomplete_details") or {}).get("reason")
        return Reply(
            message=message,
            stop=_STOPS.get(reason or "", "tool_use" if message.calls else "end"),
            bill=self.bill() or self.estimated_bill(),
            details=without_none({"served_by": response.get("model"), "stop_reason": reason}),
        )
