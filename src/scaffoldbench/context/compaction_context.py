"""`CompactionContext`, which is passed to every compactor."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any

from scaffoldbench.context.cuts import cut_result
from scaffoldbench.context.memory import Memory
from scaffoldbench.context.repair import DROPPED
from scaffoldbench.context.summariser import Summariser
from scaffoldbench.context.text import as_text, fair_share, transcript
from scaffoldbench.context.turns import (
    Turn,
    is_bound,
    join,
    remark,
    split,
    with_blocks,
    with_messages,
    with_results,
    without_bound_thinking,
)
from scaffoldbench.record.messages import Message, Request, Text, ToolResult
from scaffoldbench.record.tokens import CHARS_PER_TOKEN, block_tokens, prefix_tokens, text_tokens

STUB = "stub"
"""The key in a result's details that marks its text as replaced by a placeholder."""
SCHEDULED = "scheduled"
"""The key in a context's details by which a strategy says that its own trigger fired."""

_FULL = 0.9
_NEARLY_FULL = 0.75
_AFTER_FITTING = 0.6
_LAST_TURN = 0.5
# Logs can take twice the tokens of prose. Hashes and base64 take more still, which `_PIECE` detects.
_SAFETY_FACTOR = 2
_PIECE = re.compile(r"[A-Z]?[a-z]{1,6}|[A-Z]{1,3}|\d{1,3}|[!-/:-@\[-`{-~]{1,2}| (?![\w ])|[^ ]")
_SMALLEST_RESULT = 30


@dataclass(frozen=True)
class CompactionContext:
    """The current state of the context window, with helpers for shrinking it.

    Token counts are estimates, scaled to the provider's count of the last request.
    """

    view: Request
    """What this compactor returned last time, plus the turns since."""
    tokens: int
    """The size of the request if nothing is changed."""
    window: int | None
    """The input that can be used, which for many models is less than their context window."""
    step: int
    boundaries: frozenset[str]
    """What the last turn finished: `plan` for a step of the plan, `tests` for a passing test run."""
    budget: str
    """The steps, tokens and money used so far, in a sentence."""
    memory: Memory
    summariser: Summariser
    scale: float = 1.0
    newest_tokens: int = 0
    details: dict[str, Any] = field(default_factory=dict)
    """Facts to record with the compaction, if there is one."""

    @cached_property
    def crowded(self) -> bool:
        """Whether the unchanged request might not fit."""
        if self.window is None or surely_fits(self.window, self.tokens, self.newest_tokens):
            return False
        spare = _FULL * self.window - (self.tokens - self.newest_tokens)
        newest = self.view.messages[-2:]
        thinking = max(0, self.newest_tokens - max(1.0, self.scale) * _estimate(newest))
        return self.step > 1 and self._at_worst(newest) + thinking > spare

    def count(self, view: Request) -> int:
        """The tokens that `view` would take, with the plan and without the thinking that an edit drops."""
        fixed = prefix_tokens(view) + text_tokens(self.memory.plan)
        return round(self.scale * (fixed + _estimate(view.messages)))

    def stub(self, result: ToolResult, notice: str = "Old output removed.") -> ToolResult:
        """Archive the result's text and replace it with `notice`. A short result is left unchanged."""
        if result.details.get(STUB) or text_tokens(result.text) <= _SMALLEST_RESULT:
            return result
        hint = self.memory.hint(self.memory.keep_result(result)) if self.memory.can_recall else ""
        return self.memory.shortened(result, f"[{notice}{hint}]", **{STUB: True})

    def turns_within(self, turns: Sequence[Turn], tokens: float, *, most: int) -> int:
        """How many of the latest turns fit in `tokens`. The last always counts: the model has not seen it."""
        sizes = accumulate(self.scale * _estimate(turn) for turn in reversed(turns[-most:]))
        kept = min(len(turns), max(1, sum(size <= tokens for size in sizes)))
        if kept < min(most, len(turns)):
            self.details["turns_kept"] = kept
        return kept

    @property
    def was_forced(self) -> bool:
        """Whether the window made the strategy act before its trigger, or remove more than it is set to."""
        if self.details.keys() & {"last_resort_turns", "last_resort_cut"}:
            return True
        return self.crowded and ("turns_kept" in self.details or not self.details.get(SCHEDULED))

    def drop_oldest(self, view: Request, tokens: float) -> Request:
        """Drop the oldest turns until `view` fits in `tokens`. The opening and the last turn are kept."""
        opening, turns = split(view)
        excess, dropped = self.count(view) - tokens, 0
        while excess > 0 and dropped < len(turns) - 1:
            excess -= self.scale * _estimate(turns[dropped])
            dropped += 1
        return _without_oldest(view, opening, turns, dropped)

    def fit(self, view: Request) -> Request:
        """The last resort if `view` might overflow: truncate the last turn, and drop the oldest turns."""
        if self.window is None:
            return view
        if not self.crowded and (view.messages == self.view.messages or self.count(view) <= self.tokens):
            return view
        opening, turns = split(view)
        if not turns:
            return view
        *earlier, last = turns
        fixed = self.count(join(view, opening, ()))
        # The remaining turns may have more tokens per character than the provider last counted.
        sizes = [max(self.scale * _estimate(turn), _pieces(turn)) for turn in earlier]
        alone = _FULL * self.window - fixed
        beside_all = alone - min(sum(sizes), self.tokens - self.newest_tokens)
        # Leave headroom, or every later step would compact again and invalidate the prompt cache.
        if self._at_worst(last) > beside_all or (
            self.crowded and self.count(view) > _NEARLY_FULL * self.window
        ):
            # Limit the last turn, so that it cannot displace all the earlier ones.
            last = self._cut_to(last, min(alone, max(beside_all, _LAST_TURN * self.window)))
            target = _AFTER_FITTING * self.window - fixed - self.scale * _estimate(last)
            room = min(target, alone - self._at_worst(last))
            if dropped := sum(size > room for size in accumulate(reversed(sizes))):
                self.details["last_resort_turns"] = dropped
            view = _without_oldest(view, opening, [*earlier, last], dropped)
        # The counts above leave signed thinking out, so it must go even if nothing else has to.
        return with_messages(view, map(without_bound_thinking, view.messages))

    def _at_worst(self, turn: Turn) -> float:
        """A pessimistic token estimate for a turn that the provider has not counted yet."""
        return max(_SAFETY_FACTOR * max(1.0, self.scale) * _estimate(turn), 1.2 * _pieces(turn))

    def _cut_to(self, turn: Turn, room: float) -> Turn:
        cut, size = turn, _estimate(turn)
        # The part that is kept may have more tokens per character, so one cut may not be enough.
        while (worst := self._at_worst(cut)) > room and size > _SMALLEST_RESULT:
            size = int(0.95 * size * max(0, room) / worst)
            cut = self._cut(turn, size)
            self.details["last_resort_cut"] = True
        return cut

    def _cut(self, turn: Turn, room: int) -> Turn:
        sizes = [text_tokens(result.text) for message in turn for result in message.results]
        cap = fair_share(sizes, room - (_estimate(turn) - sum(sizes)))
        if cap < _SMALLEST_RESULT or not sizes:
            # The calls themselves are too large, and can be truncated only as text.
            text = Text(text=transcript(turn, max(_SMALLEST_RESULT, room - 20)), segment="tool_results")
            placeholder = Message(role="assistant", blocks=(remark("[My last turn, shortened:]"),))
            return placeholder, Message(role="user", blocks=(text,))
        return with_results(turn, lambda result: self._clip(result, cap))

    def _clip(self, result: ToolResult, tokens: int) -> ToolResult:
        return result if text_tokens(result.text) <= tokens else cut_result(result, tokens, self.memory)


Situation = CompactionContext
"""Its name in release 0.1.0, which stays public."""


def surely_fits(window: int | None, tokens: int, newest_tokens: int) -> bool:
    """Whether a request leaves the window uncrowded, even if its newest turn takes a token a byte."""
    return window is None or CHARS_PER_TOKEN * newest_tokens <= _FULL * window - (tokens - newest_tokens)


def _without_oldest(view: Request, opening: Turn, turns: Sequence[Turn], count: int) -> Request:
    if count and opening and remark(DROPPED) not in opening[-1].blocks:
        opening = (*opening[:-1], with_blocks(opening[-1], (*opening[-1].blocks, remark(DROPPED))))
    return join(view, opening, turns[count:])


def _pieces(turn: Turn) -> int:
    return sum(len(_PIECE.findall(as_text(block))) for message in turn for block in message.blocks)


def _estimate(messages: Iterable[Message]) -> int:
    return sum(block_tokens(b) for message in messages for b in message.blocks if not is_bound(b))
