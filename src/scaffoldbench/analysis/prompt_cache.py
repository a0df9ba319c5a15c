"""Simulates providers' prompt caches, and prices a trial as if it had shared no cache with others."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from scaffoldbench.analysis.block_tokens import BlockTokens, request_prefix
from scaffoldbench.analysis.token_estimator import Part
from scaffoldbench.model.prices import price
from scaffoldbench.record.events import RESUMED, Call, Note
from scaffoldbench.record.messages import Message, Request, ToolCall, ToolResult
from scaffoldbench.record.trace import Trace, common_prefix
from scaffoldbench.record.usage import Usage, total_cost

CacheKind = Literal["breakpoints", "prefix", "none"]

_LOOK_BACK_BLOCKS = 20
MIN_CACHEABLE_TOKENS = 512


@dataclass(slots=True)
class _Position:
    """The end of one block in a request."""

    key: int
    """A hash of everything up to here."""
    tokens: float
    step: int
    """The block number as the look-back counts it: consecutive tool calls, or results, count as one."""
    run: type | None = None


class PromptCache:
    """Simulates the prompt cache for the successive requests of one conversation.

    The kind `breakpoints` is Anthropic's: entries are written at cache breakpoints, at a higher price, and
    are found only within 20 blocks before a breakpoint. The kind `prefix` is automatic prefix caching, which
    serves any prefix that it has seen.
    """

    def __init__(
        self, kind: CacheKind, block_tokens: BlockTokens, min_tokens: int = MIN_CACHEABLE_TOKENS
    ) -> None:
        self.kind = kind
        self._block_tokens = block_tokens
        self._min_tokens = min_tokens
        self._entries: set[int] = set()
        self._head: tuple[Part, ...] | None = None
        self._messages: Sequence[Message] = ()
        self._positions: list[_Position] = []
        self._starts: list[int] = []
        """For each message, the index of the position before it."""

    @classmethod
    def like(cls, calls: Sequence[Call], block_tokens: BlockTokens) -> Self:
        """Make the kind of cache that these calls' usage shows."""
        usages = [call.bill.usage for call in calls]
        shortest_cached = min((usage.prompt for usage in usages if usage.prompt > usage.input), default=0)
        too_short = (usage.prompt + 1 for usage in usages if usage.prompt < shortest_cached)
        return cls(cache_kind(calls), block_tokens, max([MIN_CACHEABLE_TOKENS, *too_short]))

    def send(
        self, request: Request, messages: Sequence[Message], reliability: float = 1.0, *, output: int = 0
    ) -> Usage:
        """The usage of `request` with these messages. `reliability`: the share of cached tokens that hit."""
        first_new = self._update_positions(request, messages)
        positions, total = self._positions, round(self._positions[-1].tokens)
        if self.kind == "none":
            return Usage(input=total, output=output)
        if self.kind == "prefix":
            found = next((at.tokens for at in reversed(positions) if at.key in self._entries), 0)
            self._entries.update(at.key for at in positions[first_new:])
            read = round(found * reliability)
            return Usage(input=total - read, cache_read=read, output=output)
        requested = [self._starts[m] + block + 1 for m, block in request.options.get("cache_after", ())]
        breakpoints = [len(request.tools) + len(request.system), *requested, len(positions) - 1]
        read = round(max(map(self._look_back, breakpoints)) * reliability)
        for end in breakpoints:
            if positions[end].tokens >= self._min_tokens:
                self._entries.add(positions[end].key)
        written = total - read if total >= self._min_tokens else 0
        return Usage(input=total - read - written, cache_read=read, cache_write=written, output=output)

    def _look_back(self, end: int) -> float:
        too_far = self._positions[end].step - _LOOK_BACK_BLOCKS
        for index in range(end, 0, -1):
            position = self._positions[index]
            if position.step <= too_far:
                break
            if position.key in self._entries:
                return position.tokens
        return 0

    def _update_positions(self, request: Request, messages: Sequence[Message]) -> int:
        """Update the positions for a request, and return the index of the first new one."""
        if request_prefix(request) != self._head:
            self._head, self._messages, self._starts = request_prefix(request), (), []
            self._positions = [_Position(0, 0, 0)]
            self._append(self._head)
            first_new = kept = 0
        else:
            kept = common_prefix(self._messages, messages)
            if kept < len(self._starts):
                del self._positions[self._starts[kept] + 1 :], self._starts[kept:]
            first_new = len(self._positions)
        for message in messages[kept:]:
            self._starts.append(len(self._positions) - 1)
            self._append(message.blocks)
        self._messages = messages
        return first_new

    def _append(self, parts: Iterable[Part]) -> None:
        last = self._positions[-1]
        for part in parts:
            run = type(part) if type(part) in (ToolCall, ToolResult) else None
            step = last.step + (run is None or run is not last.run)
            key, tokens = self._block_tokens.keyed(part)
            last = _Position(hash((last.key, key)), last.tokens + tokens, step, run)
            self._positions.append(last)


def cache_kind(calls: Sequence[Call]) -> CacheKind:
    """The kind of cache that these calls' usage shows."""
    if any(call.bill.usage.cache_write for call in calls):
        return "breakpoints"
    return "prefix" if any(call.bill.usage.cache_read for call in calls) else "none"


def private_cost(trace: Trace) -> float | None:
    """What the trial would have cost undisturbed, had it read no cache entry that another trial wrote.

    The most that a call can read from its own trial's entries is the shortest earlier request that contains
    all the messages it kept. Cache reads beyond that are priced as uncached input. Failed attempts are
    left out, and entries that expired before the trial was resumed are priced as read.
    """
    costs = []
    sent: defaultdict[tuple[str, str], list[tuple[int, Usage]]] = defaultdict(list)
    first_with_prefix: dict[tuple[str, int], int] = {}
    before_failure: dict[tuple[str, str], int] = {}
    is_cached = any(call.bill.usage.prompt > call.bill.usage.input for call in trace.all(Call))
    after_resuming = _first_after_resuming(trace) if is_cached else set()
    for call in trace.all(Call):
        usage, earlier = call.bill.usage, sent[call.span, call.role]
        own = earlier[-1][1].total if earlier else first_with_prefix.get((call.model, call.prefix), 0)
        while earlier and earlier[-1][0] > call.keep:
            own = earlier.pop()[1].prompt
        # A retry reads what the failed attempt wrote. Those writes stay in the trial's cost.
        own = min(own, before_failure.pop((call.span, call.role), own))
        if call.error:
            is_counted = usage.cache_read or usage.cache_write
            before_failure[call.span, call.role] = min(own, usage.cache_read) if is_counted else own
            continue
        # A server-side iteration reads what the one before it cached. So does an outside agent's summariser.
        if "iterations" in call.details or (call.wire and call.role == "summariser"):
            own = usage.cache_read
        read = min(own, usage.cache_read)
        if id(call) in after_resuming and earlier and earlier[-1][1].prompt >= MIN_CACHEABLE_TOKENS:
            read = max(read, earlier[-1][1].prompt)
        costs.append(_with_cache_read(call, read))
        if usage.prompt:
            earlier.append((call.keep + len(call.add), usage))
            first_with_prefix.setdefault((call.model, call.prefix), usage.prompt)
    return total_cost(costs)


def _first_after_resuming(trace: Trace) -> set[int]:
    """The `id` of each conversation's first answered call after each resumption."""
    found: set[int] = set()
    seen: set[tuple[str, str]] | None = None
    for event in trace.events:
        if isinstance(event, Note) and event.kind == RESUMED:
            seen = set()
        elif isinstance(event, Call) and not event.error and seen is not None:
            if (event.span, event.role) not in seen:
                found.add(id(event))
            seen.add((event.span, event.role))
    return found


def _with_cache_read(call: Call, tokens: int) -> float | None:
    """The call's cost, had it read that much of its prompt from the cache."""
    bill, usage = call.bill, call.bill.usage
    fewer = usage.cache_read - tokens
    if not fewer or not bill.cost_usd:
        return bill.cost_usd
    field = "cache_write" if bill.cache_ttl else "input"
    fewer = max(fewer, -getattr(usage, field))
    changed = price(call.model, usage + Usage(cache_read=-fewer, **{field: fewer}), bill.cache_ttl)
    billed = price(call.model, usage, bill.cache_ttl)
    return None if changed is None or billed is None else bill.cost_usd + changed - billed
