"""A `Window` for replaying a stored history. It gives the same views, and skips the work that changes none.

A live trial spends its time waiting for the model, so `Window` goes over the whole request whenever it
compacts. A replay of a large run cannot afford that.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple, cast

from scaffoldbench.analysis.block_tokens import same_prefix
from scaffoldbench.analysis.by_object import by_object
from scaffoldbench.context.cache_breakpoints import breakpoints
from scaffoldbench.context.compaction_context import CompactionContext, surely_fits
from scaffoldbench.context.repair import repair
from scaffoldbench.context.strategies.drop import DropThinking, Fifo, NoCompaction
from scaffoldbench.context.strategies.mask import Mask, Selective
from scaffoldbench.context.strategies.summary import Hybrid, State, Summary
from scaffoldbench.context.strategies.trigger import TriggeredCompactor
from scaffoldbench.context.turns import sendable, with_messages, without_bound_thinking
from scaffoldbench.context.window import Window
from scaffoldbench.record.messages import Message, Request, Thinking
from scaffoldbench.record.tokens import message_tokens, prefix_tokens, text_tokens
from scaffoldbench.record.trace import common_prefix

_IDLE_UNTIL_DUE = (NoCompaction, Fifo, Mask, Selective, Summary, DropThinking)
"""Exactly these classes do nothing, and remember nothing, at a step where they are not due."""
_BUILT_IN = (*_IDLE_UNTIL_DUE, Hybrid, State)
_OPENING = Message.user("…")


class MessageFacts:
    """What a window works out about a message. All the replays of one trace share it."""

    def __init__(self) -> None:
        self.sendable = by_object(sendable)
        self.tokens = by_object(message_tokens)
        self.without_thinking = by_object(_without_thinking)
        self._prefix: tuple[Request, int] = Request(messages=()), 0

    def prefix_tokens(self, request: Request) -> int:
        if not same_prefix(request, self._prefix[0]):
            self._prefix = request, prefix_tokens(request)
        return self._prefix[1]


def _without_thinking(message: Message) -> Message:
    return without_bound_thinking(message) if Thinking in map(type, message.blocks) else message


class _MaskOfNewTurns(Mask):
    """`mask`, which does not go over the turns that it masked last time."""

    _masked: Sequence[Message] = ()

    def shrink(self, request: Request, context: CompactionContext) -> Request:
        messages = context.view.messages
        same = common_prefix(self._masked, messages)
        while same and (same == len(messages) or messages[same].role != "assistant"):
            same -= 1
        rest = replace(context, view=with_messages(context.view, messages[same:]))
        masked = super().shrink(request, rest).messages
        changed = (index for index, message in enumerate(masked, same) if message is not messages[index])
        end, whole = max(changed, default=same - 1) + 1, messages[:same] + masked
        self._masked = whole[:end]
        return with_messages(context.view, whole)


class _RunningSum:
    """Sums a size over each view's messages, going over only those from the first change since the last."""

    def __init__(self, size: Callable[[Message], int]) -> None:
        self._size = size
        self._messages: Sequence[Message] = ()
        self._sums = [0]

    def __call__(self, messages: Sequence[Message]) -> int:
        same, self._messages = common_prefix(self._messages, messages), messages
        self._sums[same:] = accumulate(map(self._size, messages[same:]), initial=self._sums[same])
        return self._sums[-1]


class _Trigger(NamedTuple):
    """What a compactor's `scheduled` reads of its context."""

    tokens: int
    window: int | None
    step: int
    boundaries: frozenset[str] = frozenset()


@dataclass(frozen=True, kw_only=True)
class _CountingContext(CompactionContext):
    facts: MessageFacts
    without_thinking: _RunningSum

    def count(self, view: Request) -> int:
        messages = self.without_thinking(view.messages)
        return round(self.scale * (self.facts.prefix_tokens(view) + text_tokens(self.memory.plan) + messages))


class ReplayWindow(Window):
    """Call `begin`, and then `step` and `counted` in place of `view` and `observe`."""

    def begin(self, history: Sequence[Message], facts: MessageFacts) -> None:
        self._history, self._facts = tuple(history), facts
        self._chosen_tokens = _RunningSum(lambda message: facts.tokens(facts.without_thinking(message)))
        self._sent_tokens = _RunningSum(facts.tokens)
        self._turns = 0
        self._skipped: tuple[Message, ...] = ()
        """The messages of the last view, if steps were skipped since `view` last ran."""
        self._recorded = self._last_view = self._sent
        self._repaired: tuple[Sequence[Message], Sequence[Message]] = (), ()
        """The last view that a compactor changed, and the same message for message after repair."""
        self._can_skip = type(self.compactor) in _IDLE_UNTIL_DUE and not getattr(self.compactor, "on", None)
        self._is_built_in = type(self.compactor) in _BUILT_IN
        if type(self.compactor) is Mask:
            self.compactor = _MaskOfNewTurns(**dict(self.compactor))

    def step(self, recorded: Request, turns: int) -> tuple[Request, tuple[Message, ...]]:
        """The view to send in place of `recorded`, when the history had `turns` messages.

        The request has its prefix and options. Its messages are given apart, as a copy at each step is slow.
        """
        new, before = self._history[self._turns : turns], self._turns
        self._turns = turns
        is_same = same_prefix(recorded, self._seen)
        if self._can_skip and self._step and is_same and self._skip(new):
            return self._last_view, self._skipped
        if self._skipped:
            missed = self._history[len(self._seen.messages) : before]
            self._seen = with_messages(self._seen, self._history[:before])
            self._chosen = with_messages(self._chosen, self._chosen.messages + missed)
            self._sent, self._skipped = with_messages(self._sent, self._skipped), ()
        self._recorded = recorded
        whole = recorded.model_copy(update={"messages": self._history[:turns], "options": {}})
        self._last_view = self.view(whole)
        return self._last_view, self._last_view.messages

    def counted(self, tokens: int) -> None:
        if tokens and self._estimate:
            self._tokens, self._scale = tokens, tokens / self._estimate

    def _skip(self, new: Sequence[Message]) -> bool:
        """Take in the new messages, unless the compactor may act on them."""
        added = sum(map(self._facts.tokens, new))
        growth = round(added * max(1.0, self._scale))
        tokens = self._tokens + growth
        if not surely_fits(self._usable, tokens, growth):
            return False
        trigger = cast(CompactionContext, _Trigger(tokens, self._usable, self._step + 1))
        if isinstance(self.compactor, TriggeredCompactor) and self.compactor.scheduled(trigger):
            return False
        self._step, self._estimate, self._tokens = self._step + 1, self._estimate + added, tokens
        self._skipped = (self._skipped or self._sent.messages) + tuple(map(self._facts.sendable, new))
        return True

    def _budget(self) -> str:
        """The recorded sentence if there is one, so that today's prices do not make the view another."""
        own = super()._budget()
        last_line = "".join(message.text for message in self._recorded.messages[:1]).rpartition("\n")[2]
        return last_line if last_line.partition(":")[0] == own.partition(":")[0] else own

    def _compact(self, request: Request, context: CompactionContext) -> Request:
        if not self._is_built_in:
            return super()._compact(request, context)
        return super()._compact(
            request,
            _CountingContext(**vars(context), facts=self._facts, without_thinking=self._chosen_tokens),
        )

    def _rewrite(self, chosen: Request, context: CompactionContext) -> None:
        if not self._is_built_in:
            return super()._rewrite(chosen, context)
        before = self._sent
        self._sent = sent = with_messages(chosen, self._with_plan(self._repair(chosen.messages)))
        if (before.system, before.tools, before.messages) == (sent.system, sent.tools, sent.messages):
            return None
        self._marks = breakpoints(self._seen.messages[0], before.messages, self._marks, sent.messages)
        self._estimate = self._facts.prefix_tokens(sent) + self._sent_tokens(sent.messages)
        self._tokens = round(self._estimate * self._scale)
        if chosen.messages != context.view.messages:
            self._record(context.tokens, 0, {})
        return None

    def _repair(self, messages: Sequence[Message]) -> list[Message]:
        """Repair only the turns from the first that differs from those of the last compaction."""
        earlier, repaired = self._repaired
        same = common_prefix(earlier, messages)
        same = max(0, same - 1 + same % 2)  # so that it ends with a user message
        rest = list(map(self._facts.sendable, map(self._facts.without_thinking, messages[same:])))
        result, repairs = repair([_OPENING, *rest] if same else rest)
        if same and result[0] is not _OPENING:  # the rest joins the message before it
            self._repaired = (), ()
            return self._repair(messages)
        result = [*repaired[:same], *result[1:]] if same else result
        self._repaired = (messages, result) if len(result) == len(messages) and not repairs else ((), ())
        return result
