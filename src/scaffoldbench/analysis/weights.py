"""The size of each block of a trace, worked out from how the provider's count grew from call to call."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from scaffoldbench.context.situation import STUB
from scaffoldbench.context.turns import with_messages, with_results
from scaffoldbench.record.events import Call
from scaffoldbench.record.messages import (
    Block,
    Message,
    ProviderBlock,
    Request,
    Thinking,
    ToolCall,
    ToolResult,
    ToolSpec,
)
from scaffoldbench.record.tokens import block_tokens, tool_tokens
from scaffoldbench.record.trace import Exchange, Trace

Part = Block | ToolSpec

_FRAMING = 3
"""What a block costs in a prompt beyond what it cost as output."""
_HIDDEN_THOUGHT = 1.8
"""A reply that was billed at more than this many times its estimate had reasoning that we cannot see."""


def identity(part: Part) -> Hashable:
    """Equal for parts that a provider would see as the same."""
    match part:
        case ToolSpec():
            return part.name, part.description, repr(part.parameters)
        case ToolCall():
            return part.type, part.id, part.name, repr(part.arguments)
        case ToolResult():
            return part.type, part.call_id, part.text
        case Thinking() | ProviderBlock():
            return part.type, repr(part.wire)
        case _:
            return part.type, part.text


def prompt_size(call: Call) -> int:
    return call.context_tokens or call.bill.usage.prompt


def head(request: Request) -> tuple[Part, ...]:
    return *request.tools, *request.system


def extends(later: Request, earlier: Request) -> bool:
    return head(later) == head(earlier) and later.messages[: len(earlier.messages)] == earlier.messages


def billed_exchanges(trace: Trace) -> Iterator[Exchange]:
    """Each call that was charged for a prompt, as the model saw it: after any edits by the server."""
    cleared: dict[int, Message] = {}
    for exchange in trace.exchanges():
        if not exchange.call.bill.usage.prompt:
            continue
        if "context_management" in exchange.request.options:
            messages = _after_server(exchange, cleared)
            exchange = replace(exchange, request=with_messages(exchange.request, messages))
        yield exchange


def _after_server(exchange: Exchange, cleared: dict[int, Message]) -> list[Message]:
    messages = list(exchange.request.messages)
    summaries = [i for i, message in enumerate(messages) if any(map(is_server_summary, message.blocks))]
    messages = messages[max(summaries, default=0) :]
    left = sum(edit.get("cleared_tool_uses", 0) for edit in exchange.call.details.get("applied_edits", ()))
    for index, message in enumerate(messages):
        if 0 < (results := sum(result.call_id is not None for result in message.results)) <= left:
            if id(message) not in cleared:
                (cleared[id(message)],) = with_results((message,), _cleared)
            messages[index] = cleared[id(message)]
        left -= results
    return messages


def _cleared(result: ToolResult) -> ToolResult:
    return result.model_copy(update={"text": "[cleared]", "details": {STUB: True}})


def is_server_summary(part: Part) -> bool:
    return isinstance(part, ProviderBlock) and part.wire.get("type") == "compaction"


@dataclass
class _Ratio:
    counted: float = 1.0
    estimated: float = 1.0

    @property
    def value(self) -> float:
        return self.counted / self.estimated


class Weights:
    """A block that no count isolates, such as a stub, gets our estimate, scaled as its like were."""

    def __init__(self, exchanges: Sequence[Exchange]) -> None:
        self._known: dict[Hashable, float] = {}
        self._results = _Ratio()
        self._opening = _Ratio()
        last: dict[str, Exchange] = {}
        for exchange in exchanges:
            call = exchange.call
            if call.role == "summariser" or call.bill.estimated:
                continue
            if call.span not in last:
                parts = [*head(exchange.request), *_blocks(exchange.request.messages)]
                self._share(parts, prompt_size(call), self._opening)
            elif extends(exchange.request, last[call.span].request):
                self._learn_turn(last[call.span], exchange)
            last[call.span] = exchange

    def of(self, part: Part) -> float:
        if (known := self._known.get(identity(part))) is not None:
            return known
        if isinstance(part, ToolResult):
            return _estimate(part) * (1.0 if part.details.get(STUB) else self._results.value)
        return _estimate(part) * self._opening.value

    def _learn_turn(self, earlier: Exchange, later: Exchange) -> None:
        new = later.request.messages[len(earlier.request.messages) :]
        growth: float = prompt_size(later.call) - prompt_size(earlier.call)
        said = _blocks([message for message in new if message.role == "assistant"])
        heard = _blocks([message for message in new if message.role == "user"])
        if growth <= 0 or not said or not heard:
            return
        # Only Anthropic's thinking goes back to the model, and it is known by its wire form.
        resent = [block for block in said if isinstance(block, Thinking) and "type" in block.wire]
        visible = [block for block in said if not isinstance(block, Thinking)]
        output: float = earlier.call.bill.usage.output + _FRAMING * len(said)
        output = min(output, growth - min(growth / 2, _FRAMING * len(heard)))
        self._share([block for block in said if isinstance(block, Thinking)], 0)
        if output <= _HIDDEN_THOUGHT * sum(map(_estimate, visible + resent)):
            self._share([*visible, *resent], output)
        else:
            shown = min(output, sum(map(_estimate, visible)) * self._opening.value)
            self._share(visible, shown)
            self._share(resent, output - shown)
            output = output if resent else shown
        self._share(heard, growth - output, self._results)

    def _share(self, parts: Sequence[Part], tokens: float, ratio: _Ratio | None = None) -> None:
        estimates = [_estimate(part) for part in parts]
        total = sum(estimates)
        for part, estimate in zip(parts, estimates, strict=True):
            self._known[identity(part)] = tokens * estimate / total if total else 0
        if ratio:
            ratio.counted += tokens
            ratio.estimated += total


def _blocks(messages: Sequence[Message]) -> list[Block]:
    return [block for message in messages for block in message.blocks]


def _estimate(part: Part) -> int:
    if isinstance(part, ToolCall) and part.id is None:
        return 0  # it is in the reply's text, and is not sent twice
    return tool_tokens(part) if isinstance(part, ToolSpec) else block_tokens(part)
