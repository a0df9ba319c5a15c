"""Infers the tokens in each block of a trace from how the provider's prompt count grew between calls."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from pydantic_core import to_json

from scaffoldbench.analysis.token_estimator import Part, TokenEstimator, text_features
from scaffoldbench.context.compaction_context import STUB
from scaffoldbench.context.turns import with_messages, with_results
from scaffoldbench.record.events import Call
from scaffoldbench.record.messages import (
    Block,
    Message,
    ProviderBlock,
    Request,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    ToolSpec,
)
from scaffoldbench.record.trace import Exchange, Trace

_FEW_GROUPS = 8
_FRAMING_TOKENS = 3
"""The tokens that a block takes in a prompt beyond those it took as output."""
_HIDDEN_REASONING_RATIO = 1.8
"""A reply billed at more than this many times its estimated size is assumed to include hidden reasoning."""


def identity(part: Part) -> Hashable:
    """A key that is equal for parts that the provider would see as identical."""
    if isinstance(part, Text):
        return part.type, part.text
    if isinstance(part, ToolResult):
        return part.type, part.call_id, part.text
    if isinstance(part, ToolCall):
        return part.type, part.id, part.name, to_json(part.arguments)
    if isinstance(part, ToolSpec):
        return part.name, part.description, repr(part.parameters)
    return part.type, to_json(part.wire)


def prompt_size(call: Call) -> int:
    return call.context_tokens or call.bill.usage.prompt


def request_prefix(request: Request) -> tuple[Part, ...]:
    """The parts that come before the messages: tool definitions and the system prompt."""
    return *request.tools, *request.system


def same_prefix(one: Request, other: Request) -> bool:
    return (one.tools, one.system) == (other.tools, other.system)


def extends(later: Request, earlier: Request) -> bool:
    """Whether `later` is `earlier` with only messages appended."""
    return same_prefix(later, earlier) and later.messages[: len(earlier.messages)] == earlier.messages


def billed_exchanges(trace: Trace) -> Iterator[Exchange]:
    """Yield each answered call with billed input as the model saw it, after any editing by the server."""
    cleared: dict[int, Message] = {}
    for exchange in trace.exchanges():
        if exchange.call.error or not exchange.call.bill.usage.prompt:
            continue
        if "context_management" in exchange.request.options:
            messages = _apply_server_edits(exchange, cleared)
            exchange = replace(exchange, request=with_messages(exchange.request, messages))
        yield exchange


def _apply_server_edits(exchange: Exchange, cleared: dict[int, Message]) -> list[Message]:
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
    return type(part) is ProviderBlock and part.wire.get("type") == "compaction"


class BlockTokens:
    """The token count of each block in a trace.

    Blocks that entered the context together share the measured growth in proportion to their estimated sizes.
    Blocks that were never measured, such as the placeholders of masked results, are estimated.
    """

    def __init__(self, exchanges: Sequence[Exchange], messages: Iterable[Message]) -> None:
        """`messages` are all that the trace stores."""
        parts = _all_parts(exchanges, messages)
        features = text_features(parts)
        row = {id(part): number for number, part in enumerate(parts)}

        def as_rows(found: _Groups) -> list[tuple[list[int], float]]:
            return [([row[id(part)] for part in group], tokens) for group, tokens in found if group]

        usual = TokenEstimator().count(features)
        groups = as_rows(_measured_groups(exchanges, lambda part: usual[row[id(part)]]))
        # Thinking is billed in full, and often shown only in part.
        samples = [group for group in groups if not all(type(parts[n]) is Thinking for n in group[0])]
        if len(groups) < min(_FEW_GROUPS, len(exchanges) / 2):  # as when every step compacts
            samples += as_rows(_whole_requests(exchanges))
        self._estimator = TokenEstimator.fitted(features, samples)
        estimates = self._estimator.count(features)
        keys = [hash(identity(part)) for part in parts]
        self._tokens = dict(zip(keys, estimates, strict=True))
        for rows, tokens in reversed(groups):  # the first measurement of a part stands
            scale = tokens / (sum([estimates[n] for n in rows]) or 1)
            for n in rows:
                self._tokens[keys[n]] = scale * estimates[n]
        self._by_text: dict[str, float] = {}
        self._parts = parts
        self._known = dict(zip(map(id, parts), map(self._entry, parts, keys), strict=True))

    def of(self, part: Part) -> float:
        return (self._known.get(id(part)) or self._learn(part))[1]

    def keyed(self, part: Part) -> tuple[int, float]:
        """A hash of the part's `identity`, and its tokens."""
        return self._known.get(id(part)) or self._learn(part)

    def _learn(self, part: Part) -> tuple[int, float]:
        if (key := hash(identity(part))) not in self._tokens:
            self._tokens[key] = self._estimate(part)
        self._parts.append(part)  # so that its `id` is not used again
        entry = self._known[id(part)] = self._entry(part, key)
        return entry

    def _estimate(self, part: Part) -> float:
        if not isinstance(part, Text | ToolResult):
            return self._estimator.count(text_features([part]))[0]
        if part.text not in self._by_text:  # as the placeholders of all masked results are one text
            self._by_text[part.text] = self._estimator.count(text_features([part]))[0]
        return self._by_text[part.text]

    def _entry(self, part: Part, key: int) -> tuple[int, float]:
        return key, 0 if type(part) is Thinking and not _is_resent(part) else self._tokens[key]


_Groups = Iterator[tuple[Sequence[Part], float]]


def _all_parts(exchanges: Sequence[Exchange], messages: Iterable[Message]) -> list[Part]:
    prefixes = {exchange.call.prefix: exchange.request for exchange in exchanges}.values()
    # What a server cleared is in the requests, and in no stored message.
    edited = (each.request for each in exchanges if "context_management" in each.request.options)
    cleared = {id(message): message for request in edited for message in request.messages}.values()
    return [*(part for each in prefixes for part in request_prefix(each)), *_blocks([*messages, *cleared])]


def _measured_groups(exchanges: Sequence[Exchange], estimate: Callable[[Part], float]) -> _Groups:
    """Yield each group of parts whose total tokens follow from the provider's counts, with that total."""
    last: dict[str, Exchange] = {}
    for exchange in exchanges:
        call, request = exchange.call, exchange.request
        if call.role == "summariser" or call.bill.estimated:
            continue
        if call.span not in last:
            yield [*request_prefix(request), *_blocks(request.messages)], prompt_size(call)
        elif extends(request, last[call.span].request):
            yield from _measured_groups_of_turn(last[call.span], exchange, estimate)
        last[call.span] = exchange


def _whole_requests(exchanges: Sequence[Exchange]) -> _Groups:
    """They show a tokeniser's rates less sharply than single turns do."""
    for exchange in exchanges[1:]:
        parts = [*request_prefix(exchange.request), *_blocks(exchange.request.messages)]
        if not exchange.call.bill.estimated and not any(type(part) is Thinking for part in parts):
            yield parts, prompt_size(exchange.call)


def _measured_groups_of_turn(
    earlier: Exchange, later: Exchange, estimate: Callable[[Part], float]
) -> _Groups:
    """Split the prompt's growth between the reply, whose output tokens are known, and its results."""
    new = later.request.messages[len(earlier.request.messages) :]
    growth = prompt_size(later.call) - prompt_size(earlier.call)
    reply = [block for message in new if message.role == "assistant" for block in message.blocks]
    results = [block for message in new if message.role == "user" for block in message.blocks]
    if growth <= 0 or not reply or not results:
        return
    thinking = [block for block in reply if type(block) is Thinking and _is_resent(block)]
    visible = [block for block in reply if type(block) is not Thinking]
    output = earlier.call.bill.usage.output + _FRAMING_TOKENS * len(visible + thinking)
    if output < growth and output <= _HIDDEN_REASONING_RATIO * sum(map(estimate, visible + thinking)):
        yield [*visible, *thinking], output
        yield results, growth - output
    elif thinking and output < growth:
        yield visible, (shown := sum(map(estimate, visible)))
        yield thinking, output - shown
        yield results, growth - output
    else:  # the output included reasoning that is not sent back
        yield [*visible, *thinking, *results], growth


def _is_resent(block: Thinking) -> bool:
    """Whether the model reads a thinking block again. Most chat servers drop what they do not require."""
    return "type" in block.wire or block.rule == "required"


def _blocks(messages: Iterable[Message]) -> list[Block]:
    return [block for message in messages for block in message.blocks]
