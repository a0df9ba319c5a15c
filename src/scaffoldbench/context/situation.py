"""What a compactor knows, and the means it has."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from scaffoldbench.context.memory import Memory
from scaffoldbench.context.summariser import Summariser
from scaffoldbench.context.text import fair_share, head_and_tail, transcript
from scaffoldbench.context.turns import (
    Turn,
    join,
    remark,
    split,
    with_blocks,
    with_messages,
    with_results,
    without_thinking,
)
from scaffoldbench.context.validity import DROPPED
from scaffoldbench.record.messages import Message, Request, Text, Thinking, ToolResult
from scaffoldbench.record.tokens import block_tokens, prefix_tokens, text_tokens

STUB = "stub"
"""The key in a result's details that says nothing of its text is left."""

_FULL = 0.9
_ROOMY = 0.75
_AFTER_FITTING = 0.6
_LAST_TURN = 0.5
# No provider has counted the newest turn, and logs or hashes can cost twice what prose does.
_CAUTION = 2
_SMALLEST_RESULT = 30


@dataclass(frozen=True)
class Situation:
    """Token counts are estimates, scaled to the provider's count of the last request."""

    view: Request
    """What this compactor returned last time, plus the turns since."""
    tokens: int
    """The size of the request if nothing is changed."""
    window: int | None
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

    @property
    def crowded(self) -> bool:
        """Whether the unchanged request might not fit."""
        doubt = (_CAUTION - 1) * self.newest_tokens
        return self.window is not None and self.tokens + doubt > _FULL * self.window

    def count(self, view: Request) -> int:
        """The size that `view` would have: with the plan, and without the thinking that any change drops."""
        fixed = prefix_tokens(view) + text_tokens(self.memory.plan)
        return round(self.scale * (fixed + _estimate(view.messages)))

    def stub(self, result: ToolResult, notice: str = "Old output removed.") -> ToolResult:
        """`result` with a notice in place of its text, which is archived. A short one stays as it is."""
        if result.details.get(STUB) or text_tokens(result.text) <= _SMALLEST_RESULT:
            return result
        hint = self.memory.hint(self.memory.keep_result(result))
        return self.memory.remnant(result, f"[{notice}{hint}]", **{STUB: True})

    def turns_within(self, turns: Sequence[Turn], tokens: float, *, most: int) -> int:
        """How many of the latest turns fit in `tokens`. The last always counts: it is still unanswered."""
        sizes = accumulate(self.scale * _estimate(turn) for turn in reversed(turns[-most:]))
        return min(len(turns), max(1, sum(size <= tokens for size in sizes)))

    def drop_oldest(self, view: Request, tokens: float) -> Request:
        """`view` without as many turns as it takes to come within `tokens`. The opening and the last stay."""
        opening, turns = split(view)
        excess, dropped = self.count(view) - tokens, 0
        while excess > 0 and dropped < len(turns) - 1:
            excess -= self.scale * _estimate(turns[dropped])
            dropped += 1
        if not dropped:
            return view
        if opening and remark(DROPPED) not in opening[-1].blocks:
            opening = (*opening[:-1], with_blocks(opening[-1], (*opening[-1].blocks, remark(DROPPED))))
        return join(view, opening, turns[dropped:])

    def fit(self, view: Request) -> Request:
        """The last resort, if `view` might not fit: cut down the last turn, and drop the oldest."""
        unchanged = view.messages == self.view.messages
        if self.window is None or (unchanged and not self.crowded):
            return view
        opening, turns = split(view)
        if not turns:
            return view
        full, dense = _FULL * self.window, _CAUTION * max(1.0, self.scale)
        *earlier, last = turns
        # Scraping under the limit would mean compacting, and voiding the cache, at every step from now on.
        scraping = self.crowded and self.count(view) > _ROOMY * self.window
        if scraping or self.count(join(view, opening, earlier)) + dense * _estimate(last) > full:
            alone, beside_all = (full - self.count(join(view, opening, rest)) for rest in ((), earlier))
            # One turn may not push out all that came before it.
            room = int(min(alone, max(beside_all, _LAST_TURN * self.window)) / dense)
            if _estimate(last) > room:
                last = self._cut(last, room - _SMALLEST_RESULT)
                self.details["last_resort_cut"] = True
            doubt = (dense - self.scale) * _estimate(last)
            target = min(_AFTER_FITTING * self.window, full - doubt)
            view = self.drop_oldest(join(view, opening, [*earlier, last]), target)
            if dropped := len(turns) - len(split(view)[1]):
                self.details["last_resort_turns"] = dropped
        # The counts above leave thinking out, so it must go even if nothing else has to.
        return with_messages(view, map(without_thinking, view.messages))

    def _cut(self, turn: Turn, room: int) -> Turn:
        sizes = [text_tokens(result.text) for message in turn for result in message.results]
        cap = fair_share(sizes, room - (_estimate(turn) - sum(sizes)))
        if cap < _SMALLEST_RESULT or not sizes:
            # The calls themselves are too large, and only as text can they be cut.
            text = Text(text=transcript(turn, max(_SMALLEST_RESULT, room - 20)), segment="tool_results")
            placeholder = Message(role="assistant", blocks=(remark("[My last turn, shortened:]"),))
            return placeholder, Message(role="user", blocks=(text,))
        return with_results(turn, lambda result: self._clip(result, cap))

    def _clip(self, result: ToolResult, tokens: int) -> ToolResult:
        if text_tokens(result.text) <= tokens:
            return result
        hint = self.memory.hint(self.memory.keep_result(result))
        return self.memory.remnant(result, head_and_tail(result.text, tokens, hint))


def _estimate(messages: Iterable[Message]) -> int:
    return sum(block_tokens(b) for message in messages for b in message.blocks if not isinstance(b, Thinking))
