"""Tracks how long each block stays in the context, and attributes input tokens and cost to it."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import get_args

from scaffoldbench.analysis.block_tokens import BlockTokens, is_server_summary, request_prefix
from scaffoldbench.analysis.token_estimator import Part
from scaffoldbench.context.actions import ActionInfo
from scaffoldbench.context.compaction_context import STUB
from scaffoldbench.model.prices import price
from scaffoldbench.record.events import Call
from scaffoldbench.record.messages import Message, Segment, Text, ToolResult, ToolSpec
from scaffoldbench.record.trace import Exchange, common_prefix
from scaffoldbench.record.usage import Usage

SEGMENTS: tuple[Segment, ...] = get_args(Segment)
PREFIX = SEGMENTS[:4]

_SEGMENT_BY_RESULT_KIND: dict[str, Segment] = {
    "file": "retrieved_code",
    "search": "retrieved_code",
    "plan": "summaries_and_memory",
    "recall": "summaries_and_memory",
}


@dataclass(frozen=True, slots=True)
class TokenCost:
    """Input tokens summed over calls, and their cost in dollars (NaN if a price is unknown)."""

    tokens: float = 0.0
    usd: float = 0.0

    def __add__(self, other: "TokenCost") -> "TokenCost":
        return TokenCost(self.tokens + other.tokens, self.usd + other.usd)

    def __mul__(self, factor: float) -> "TokenCost":
        return TokenCost(self.tokens * factor, self.usd * factor)


@dataclass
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
    exchanges: list[Exchange] = field(default_factory=list)
    splits: list[dict[Segment, int]] = field(default_factory=list)
    """Each call's input tokens by segment. They sum to the provider's count."""
    residencies: list[Residency] = field(default_factory=list)
    cache_misses: TokenCost = field(default_factory=TokenCost)
    """Tokens that were sent unchanged but not read from the cache, and the extra cost of that."""
    cache_rewrites: TokenCost = field(default_factory=TokenCost)
    """Tokens not read from the cache in calls that followed an edit of the history, and the extra cost."""
    _in_context: list[list[Residency]] = field(default_factory=list)
    """The current residencies: those of the tools and system prompt, then those of each message."""
    _tokens_by_segment: dict[Segment, float] = field(default_factory=lambda: dict.fromkeys(SEGMENTS, 0.0))
    _cumulative_unit_cost: list[TokenCost] = field(default_factory=lambda: [TokenCost()])
    """The cumulative cost of keeping one token in the context, after each call."""
    _first_call_unit_cost: list[TokenCost] = field(default_factory=list)
    """For each call, the cost of one token that is new in that call."""

    def add(self, exchange: Exchange) -> None:
        request, call = exchange.request, exchange.call
        previous = self.exchanges[-1].request if self.exchanges else None
        same = previous is not None and request_prefix(previous) == request_prefix(request)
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
        self.exchanges.append(exchange)
        self.splits.append(apportion(call.bill.usage.prompt, self._tokens_by_segment))
        self._attribute_cost(call, old, edited=edited)

    def cost(self, residency: Residency, since: int = 0) -> TokenCost:
        """The input tokens and cost that a block added to the calls from number `since` on."""
        end = len(self.exchanges) if residency.end is None else residency.end
        start = min(end, max(since, residency.first + 1))
        first_call = self._first_call_unit_cost[residency.first] if since <= residency.first else TokenCost()
        return (
            first_call + self._cumulative_unit_cost[end] + self._cumulative_unit_cost[start] * -1
        ) * residency.tokens

    def calls_through(self, step: int) -> int:
        """How many calls were made up to the end of a step."""
        return bisect_right(self.exchanges, step, key=lambda exchange: exchange.call.step)

    def _add_parts(self, parts: Sequence[Part], message: Message | None, call: Call) -> None:
        number = len(self.exchanges)
        residencies = [
            Residency(p, self._segment(p, message, call), self.block_tokens.of(p), number) for p in parts
        ]
        self._in_context.append(residencies)
        self.residencies += residencies
        for residency in residencies:
            self._tokens_by_segment[residency.segment] += residency.tokens

    def _segment(self, part: Part, message: Message | None, call: Call) -> Segment:
        if call.role == "summariser" or is_server_summary(part):
            return "summaries_and_memory"
        if isinstance(part, Text) and part.segment:
            return part.segment
        if isinstance(part, ToolResult) and not part.details.get(STUB):
            kind = self.action_infos[id(part)].kind if id(part) in self.action_infos else part.kind
            return _SEGMENT_BY_RESULT_KIND.get(kind, "tool_results")
        if isinstance(part, ToolResult):
            return "tool_results"
        if message is None:
            return "tool_definitions" if isinstance(part, ToolSpec) else "system_prompt"
        return "agent_messages" if message.role == "assistant" else "user_turns"

    def _attribute_cost(self, call: Call, old_estimate: float, *, edited: bool) -> None:
        """Split a call's input cost between old and new blocks.

        A prompt cache serves the start of a request, so cache reads go to the old blocks first.
        """
        usage = call.bill.usage
        scale = usage.prompt / max(sum(self._tokens_by_segment.values()), 1e-9)
        old = min(usage.prompt, old_estimate * scale)
        read_rate, fresh_rate = _token_prices(call)
        old_read = min(old, usage.cache_read)

        def rate(tokens: float, read: float) -> float:
            return fresh_rate + (read_rate - fresh_rate) * read / tokens if tokens else fresh_rate

        self._cumulative_unit_cost.append(
            self._cumulative_unit_cost[-1] + TokenCost(1, rate(old, old_read)) * scale
        )
        self._first_call_unit_cost.append(
            TokenCost(1, rate(usage.prompt - old, usage.cache_read - old_read)) * scale
        )
        premium = TokenCost(1, fresh_rate - read_rate)
        if edited:
            self.cache_rewrites += premium * (usage.prompt - usage.cache_read)
        elif old - old_read >= 1:
            self.cache_misses += premium * (old - old_read)


def _token_prices(call: Call) -> tuple[float, float]:
    """The prices of a cache-read token and of an uncached one, scaled to match the recorded cost."""
    bill, usage = call.bill, call.bill.usage
    if bill.cost_usd == 0:
        return 0.0, 0.0
    fresh = Usage(cache_write=usage.prompt) if usage.cache_write else Usage(input=usage.prompt)
    # Whole prompts are priced, since some rates depend on the prompt's size.
    whole, read, new = (
        price(call.model, u, bill.cache_ttl) for u in (usage, Usage(cache_read=usage.prompt), fresh)
    )
    if bill.cost_usd is None or not whole or read is None or new is None:
        return float("nan"), float("nan")
    factor = bill.cost_usd / whole / usage.prompt
    return read * factor, new * factor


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
