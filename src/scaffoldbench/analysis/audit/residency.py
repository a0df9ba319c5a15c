"""Tracks how long each block stays in the context, and attributes input tokens and cost to it."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import mul, sub
from typing import NamedTuple, get_args

from scaffoldbench.analysis.audit.repo_map import is_repo_map
from scaffoldbench.analysis.block_tokens import BlockTokens, is_server_summary, request_prefix, same_prefix
from scaffoldbench.analysis.token_estimator import Part
from scaffoldbench.analysis.unit_prices import USUAL, unit_prices
from scaffoldbench.context.actions import ActionInfo
from scaffoldbench.context.compaction_context import STUB
from scaffoldbench.record.events import Call
from scaffoldbench.record.messages import Message, Segment, Text, ToolResult, ToolSpec
from scaffoldbench.record.trace import Exchange, common_prefix

SEGMENTS: tuple[Segment, ...] = get_args(Segment)
PREFIX = SEGMENTS[:4]
SHORT_REPLY_TOKENS = 100

_SEGMENT_BY_RESULT_KIND: dict[str, Segment] = {
    "file": "retrieved_code",
    "search": "retrieved_code",
    "plan": "summaries_and_memory",
    "recall": "summaries_and_memory",
}


@dataclass(slots=True)
class TokenCost:
    """Input tokens summed over calls, and their cost in dollars: at usual prices if the model has none."""

    tokens: float = 0.0
    usd: float = 0.0

    def __add__(self, other: "TokenCost") -> "TokenCost":
        return TokenCost(self.tokens + other.tokens, self.usd + other.usd)

    def __mul__(self, factor: float) -> "TokenCost":
        return TokenCost(self.tokens * factor, self.usd * factor)


@dataclass(slots=True)
class Residency:
    """The consecutive calls during which one block was in the context.

    Calls are numbered within their conversation. `end` is exclusive, and `None` if the block never left.
    """

    part: Part
    segment: Segment
    tokens: float
    first: int
    end: int | None = None


@dataclass
class Conversation:
    """The model calls of one agent or of its summariser, with the residency of every block sent.

    Adding a call takes time in proportion to what changed since the previous one.
    """

    block_tokens: BlockTokens
    action_infos: Mapping[int, ActionInfo]
    """Keyed by the `id()` of a tool result in the trace."""
    is_paid: bool = False
    """Whether the arm paid for any call. If not, its free calls are weighed at usual prices."""
    exchanges: list[Exchange] = field(default_factory=list)
    residencies: list[Residency] = field(default_factory=list)
    maps: list[Residency] = field(default_factory=list)
    """Those of the residencies that hold a repo map."""
    unchanged: list[float] = field(default_factory=list)
    """For each call, the tokens at its start that the call before it had sent."""
    usd: float = 0.0
    cache_misses: TokenCost = field(default_factory=TokenCost)
    """Tokens that were sent unchanged but not read from the cache, and the extra cost of that."""
    _estimates: list[tuple[float, ...]] = field(default_factory=list)
    """For each call, the estimated tokens in each segment."""
    _opening: list[Residency] = field(default_factory=list)
    _in_context: list[list[Residency]] = field(default_factory=list)
    """The current residencies: those of the tools and system prompt, then those of each message."""
    _tokens_by_segment: dict[Segment, float] = field(default_factory=lambda: dict.fromkeys(SEGMENTS, 0.0))
    _tokens_so_far: list[float] = field(default_factory=lambda: [0.0])
    _usd_so_far: list[float] = field(default_factory=lambda: [0.0])
    """With `_tokens_so_far`: the cumulative cost of keeping one token in the context, after each call."""
    _usd_when_new: list[float] = field(default_factory=list)
    """For each call, the cost of one token that is new in that call."""

    def add(self, exchange: Exchange) -> None:
        request, call = exchange.request, exchange.call
        previous = self.exchanges[-1].request if self.exchanges else None
        same = previous is not None and same_prefix(previous, request)
        keep = 1 + common_prefix(previous.messages, request.messages) if previous and same else 0
        edited = keep < len(self._in_context)
        while len(self._in_context) > keep:
            for residency in self._in_context.pop():
                residency.end = len(self.exchanges)
                self._tokens_by_segment[residency.segment] -= residency.tokens
        old = sum(self._tokens_by_segment.values())
        if not keep:
            self._add_parts(request_prefix(request), None, call)
        for message in request.messages[max(0, keep - 1) :]:
            self._add_parts(message.blocks, message, call)
        if previous is None:
            self._opening = list(self.residencies)
        self.exchanges.append(exchange)
        self._estimates.append(tuple(self._tokens_by_segment.values()))
        self._attribute_cost(call, old, edited=edited)

    @cached_property
    def splits(self) -> list[dict[Segment, int]]:
        """Each call's input tokens by segment. They sum to the provider's count."""
        return [
            apportion(exchange.call.bill.usage.prompt, dict(zip(SEGMENTS, estimates, strict=True)))
            for exchange, estimates in zip(self.exchanges, self._estimates, strict=True)
        ]

    @cached_property
    def segments(self) -> dict[Segment, int]:
        """The same for all the calls together."""
        scales = list(map(sub, self._tokens_so_far[1:], self._tokens_so_far))
        weights = (sum(map(mul, column, scales)) for column in zip(*self._estimates, strict=True))
        total = sum([exchange.call.bill.usage.prompt for exchange in self.exchanges])
        return apportion(total, dict(zip(SEGMENTS, weights, strict=True)))

    def cost(self, residency: Residency) -> TokenCost:
        """The input tokens and cost that a block added to the calls that held it."""
        first, end = residency.first, len(self.exchanges) if residency.end is None else residency.end
        tokens = self._tokens_so_far[end] - self._tokens_so_far[first]
        usd = self._usd_when_new[first] + self._usd_so_far[end] - self._usd_so_far[first + 1]
        return TokenCost(tokens * residency.tokens, usd * residency.tokens)

    def rest_of_opening(self) -> float:
        """The input tokens of the first request's text that is neither prefix nor map, such as the task."""
        maps = set(map(id, self.maps))
        rest = (each for each in self._opening if each.segment not in PREFIX and id(each) not in maps)
        texts = {each.part.text for each in rest if type(each.part) is Text}
        held = (each for each in self.residencies if type(each.part) is Text and each.part.text in texts)
        return sum(self.cost(each).tokens for each in held)

    def extra_call(self, step: int) -> TokenCost:
        """What one more short call would have cost just after a step."""
        call = self.exchanges[min(self.calls_through(step), len(self.exchanges) - 1)].call
        prompt, rates = call.bill.usage.prompt, _rates(call, self.is_paid)
        rate = rates.read if call.bill.usage.cache_read or call.bill.usage.cache_write else rates.fresh
        return TokenCost(prompt, prompt * rate + SHORT_REPLY_TOKENS * rates.output)

    def calls_through(self, step: int) -> int:
        """How many calls were made up to the end of a step."""
        return bisect_right(self.exchanges, step, key=lambda exchange: exchange.call.step)

    def _add_parts(self, parts: Sequence[Part], message: Message | None, call: Call) -> None:
        number = len(self.exchanges)
        self._in_context.append([])
        for part in parts:
            residency = Residency(
                part, self._segment(part, message, call), self.block_tokens.of(part), number
            )
            self._in_context[-1].append(residency)
            self._tokens_by_segment[residency.segment] += residency.tokens
            if residency.segment == "retrieved_code" and is_repo_map(part):
                self.maps.append(residency)
        self.residencies += self._in_context[-1]

    def _segment(self, part: Part, message: Message | None, call: Call) -> Segment:
        if call.role == "summariser" or is_server_summary(part):
            return "summaries_and_memory"
        if type(part) is Text and part.segment:
            return part.segment
        if type(part) is ToolResult:
            kind = "other" if part.details.get(STUB) else self.action_infos.get(id(part), part).kind
            return _SEGMENT_BY_RESULT_KIND.get(kind, "tool_results")
        if message is None:
            return "tool_definitions" if isinstance(part, ToolSpec) else "system_prompt"
        return "agent_messages" if message.role == "assistant" else "user_turns"

    def _attribute_cost(self, call: Call, old_estimate: float, *, edited: bool) -> None:
        """Split a call's input cost between old and new blocks.

        A prompt cache serves the start of a request, so cache reads go to the old blocks first.
        """
        usage, rates = call.bill.usage, _rates(call, self.is_paid)
        prompt, discount = usage.prompt, rates.fresh - rates.read
        scale = prompt / max(sum(self._tokens_by_segment.values()), 1e-9)
        old = min(prompt, old_estimate * scale)
        old_read = min(old, usage.cache_read)
        old_rate = rates.fresh - (discount * old_read / old if old else 0)
        new_rate = rates.fresh - (
            discount * (usage.cache_read - old_read) / (prompt - old) if prompt > old else 0
        )
        self.usd += rates.whole_call
        self.unchanged.append(old)
        self._tokens_so_far.append(self._tokens_so_far[-1] + scale)
        self._usd_so_far.append(self._usd_so_far[-1] + scale * old_rate)
        self._usd_when_new.append(scale * new_rate)
        if not edited and old - old_read >= 1:
            self.cache_misses += TokenCost(1, discount) * (old - old_read)


class _Rates(NamedTuple):
    """What a call paid for a cache-read token, for the mean other one, for one of output, and in all."""

    read: float
    fresh: float
    output: float
    whole_call: float


def _rates(call: Call, is_paid: bool) -> _Rates:
    """Today's prices, scaled to match the recorded cost."""
    bill, usage = call.bill, call.bill.usage
    prices = unit_prices(call.model, usage.prompt, bill.cache_ttl)
    if not (listed := prices.of(usage)):
        prices, listed = USUAL, USUAL.of(usage)
    factor = 0.0 if is_paid and bill.cost_usd == 0 else (bill.cost_usd or listed) / listed
    written = usage.cache_write / (usage.cache_write + usage.input) if usage.cache_write else 0
    fresh = written * prices.cache_write + (1 - written) * prices.input
    return _Rates(prices.cache_read * factor, fresh * factor, prices.output * factor, listed * factor)


def apportion(total: int, weights: Mapping[Segment, float]) -> dict[Segment, int]:
    """Split `total` into whole numbers in proportion to `weights`, by the largest remainder method."""
    positive = {segment: weight if weight > 1e-6 else 0.0 for segment, weight in weights.items()}
    if not (whole := sum(positive.values())):
        positive["user_turns"] = whole = 1
    exact = {segment: total * weight / whole for segment, weight in positive.items()}
    shares = {segment: int(value) for segment, value in exact.items()}
    for segment in sorted(exact, key=lambda s: shares[s] - exact[s])[: total - sum(shares.values())]:
        shares[segment] += 1
    return shares
