"""Replays one trial under another compaction strategy, with the agent's actions held fixed."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from threading import Event
from typing import Literal, NamedTuple, Self

from pydantic import Field

from scaffoldbench.analysis.block_tokens import (
    BlockTokens,
    billed_exchanges,
    extends,
    prompt_size,
    same_prefix,
)
from scaffoldbench.analysis.prompt_cache import PromptCache
from scaffoldbench.analysis.replay_window import MessageFacts, ReplayWindow
from scaffoldbench.analysis.summaries import ASSUMED, SummaryText, compaction_calls, summaries_in
from scaffoldbench.analysis.unit_prices import unit_prices
from scaffoldbench.context.load import Strategy
from scaffoldbench.context.output_filter import OutputSettings
from scaffoldbench.errors import TrialEnded
from scaffoldbench.model.ledger import Ledger
from scaffoldbench.model.load import context_window
from scaffoldbench.model.protocol import Model
from scaffoldbench.record.base import Record
from scaffoldbench.record.events import MAIN_SPAN, Call, Compaction, Role, Start, Turn
from scaffoldbench.record.manifest import Limits
from scaffoldbench.record.messages import Message, Reply, Request, Text
from scaffoldbench.record.trace import Exchange, Trace, TraceWriter
from scaffoldbench.record.usage import Bill, Usage, total_usage

AS_RECORDED = "as recorded"

SummarySource = Literal["recorded", "run", "assumed"]


class Footprint(Record):
    """The tokens and cost of one trial, or of all an arm's trials, under one strategy."""

    compaction: str
    usage: Usage
    cost_usd: float | None
    compactions: int
    trials_compacted: int
    overflows: int
    """Trials that would have overflowed. They are billed up to that step."""
    peak_tokens: int
    summariser_tokens: int
    summaries: dict[SummarySource, int] = Field(default_factory=dict)
    """How many were the very ones in the trace, were taken from elsewhere in the run, or were assumed."""


class _Charge(NamedTuple):
    """One call at today's prices."""

    usage: Usage
    prompt: int
    usd: float
    is_priced: bool
    is_free: bool
    """As a built-in model's calls are."""

    @classmethod
    def of(cls, model: str, usage: Usage, like: Bill) -> Self:
        prices = unit_prices(model, prompt := usage.prompt, like.cache_ttl)
        return cls(usage, prompt, prices.of(usage), prices.known, like.cost_usd == 0 and like.estimated)


@dataclass
class Replayed:
    """A trial's calls, as they were or as they would have been."""

    usages: list[Usage] = field(default_factory=list)
    usd: float = 0.0
    """At today's prices, or at usual ones if `is_priced` is false or the model is free."""
    billed_usd: float = 0.0
    is_priced: bool = True
    views: list[tuple[Message, ...]] = field(default_factory=list)
    prompts: list[int] = field(default_factory=list)
    """With `views`: the size and the messages of each step's request."""
    compactions: int = 0
    overflowed: bool = False
    summariser_tokens: int = 0
    summaries: dict[SummarySource, int] = field(default_factory=dict)

    def charge(self, call: _Charge) -> None:
        self.usages.append(call.usage)
        self.usd += call.usd
        if not call.is_free:
            self.billed_usd += call.usd
            self.is_priced &= call.is_priced

    def footprint(self, name: str) -> Footprint:
        return Footprint(
            compaction=name,
            usage=total_usage(self.usages),
            cost_usd=self.billed_usd if self.is_priced else None,
            compactions=self.compactions,
            trials_compacted=self.compactions > 0,
            overflows=self.overflowed,
            peak_tokens=max(self.prompts, default=0),
            summariser_tokens=self.summariser_tokens,
            summaries=self.summaries,
        )


class Simulation:
    """One trial under other strategies. Subagents and output filters stay as recorded."""

    def __init__(
        self,
        trace: Trace,
        real_model: bool = True,
        *,
        summaries: Sequence[SummaryText] = (),
    ) -> None:
        """`summaries` are from the run's other trials, for use if this one has none."""
        self.trace, self.real_model = trace, real_model
        self._billed = list(billed_exchanges(trace))
        self.steps = [
            e for e in self._billed if e.call.span == MAIN_SPAN and e.call.role == "agent" and e.reply
        ]
        self.summaries = summaries_in(trace) or summaries
        for_compaction = set(map(id, compaction_calls(trace)))
        self.recorded_summaries = {e.call.step: e for e in self._billed if id(e.call) in for_compaction}
        replaced = for_compaction | {id(step.call) for step in self.steps}
        self._others = [e for e in self._billed if id(e.call) not in replaced]
        self._charges = {
            id(e): _Charge.of(e.call.model, e.call.bill.usage, e.call.bill) for e in self._billed
        }
        self._history = trace.history()
        self._facts = MessageFacts()

    @cached_property
    def block_tokens(self) -> BlockTokens:
        return BlockTokens(self._billed, self.trace.messages.values())

    @property
    def window(self) -> int | None:
        given = (start.context_window for start in self.trace.all(Start))
        return next(given, None) or context_window(self.steps[0].call.model)

    def recorded(self) -> Footprint:
        return self.as_recorded().footprint(AS_RECORDED)

    def under(self, strategy: Strategy, size: int | None) -> Footprint:
        return self.replay(strategy, size).footprint(strategy.spec)

    def as_recorded(self) -> Replayed:
        """Priced again at today's rates, as the alternatives are."""
        result = self._charged_for(self._billed)
        result.compactions = sum(event.span == MAIN_SPAN for event in self.trace.all(Compaction))
        result.views = [step.request.messages for step in self.steps]
        result.prompts = [prompt_size(step.call) for step in self.steps]
        return result

    def replay(self, strategy: Strategy, size: int | None) -> Replayed:
        result = self._charged_for(self._others)
        session = _SimulatedSession(self, result, getattr(strategy.settings, "max_tokens", None))
        window = ReplayWindow(strategy.new(), OutputSettings(), size, session, load_summariser=_UncalledModel)
        window.begin(self._history, self._facts)
        cache: PromptCache | None = None
        as_billed: list[tuple[Request, tuple[Message, ...]]] = []
        diverged = False
        for number, (step, (turns, plan)) in enumerate(zip(self.steps, self._progress, strict=True)):
            call, sent = step.call, step.request
            session.step, window.memory.plan = call.step, plan
            try:
                view, messages = window.step(sent, turns)
            except TrialEnded:
                result.overflowed = True
                break
            diverged = diverged or not same_prefix(view, sent) or messages != sent.messages
            charge = self._charges[id(step)]
            if diverged or call.context_tokens is not None:
                cache = cache or PromptCache.like([each.call for each in self.steps], self.block_tokens)
                while as_billed:  # the cache is simulated only once it is needed, so it must catch up
                    cache.send(*as_billed.pop(0))
                usage = cache.send(view, messages, self._reliabilities[number], output=charge.usage.output)
                charge = _Charge.of(call.model, usage, call.bill)
            else:
                as_billed.append((view, messages))
            result.charge(charge)
            result.views.append(messages)
            result.prompts.append(charge.prompt)
            window.counted(0 if call.bill.estimated else charge.prompt)
        result.compactions = len(session.trace.so_far().all(Compaction))
        return result

    def _charged_for(self, exchanges: Sequence[Exchange]) -> Replayed:
        result = Replayed()
        for exchange in exchanges:
            result.charge(charge := self._charges[id(exchange)])
            if exchange.call.role == "summariser":
                result.summariser_tokens += charge.usage.total
        return result

    @cached_property
    def _progress(self) -> list[tuple[int, str]]:
        """At each step, how many messages the history had, and the agent's plan."""
        found, turns, plan = {}, 0, ""
        for event in self.trace.events:
            if type(event) is Turn and event.span == MAIN_SPAN:
                for result in self._history[turns].results:
                    plan = result.details.get("plan", plan)
                turns += 1
            elif type(event) is Call:
                found[id(event)] = turns, plan
        return [found[id(step.call)] for step in self.steps]

    @cached_property
    def _reliabilities(self) -> list[float]:
        return [1.0, *map(_reliability, self.steps, self.steps[1:])]


def _reliability(previous: Exchange, step: Exchange) -> float:
    """How much of what the cache held it really served at this step: entries expire, and servers miss."""
    if not extends(step.request, previous.request):
        return 1.0
    held = previous.call.bill.usage
    if step.call.bill.cache_ttl and held.prompt == held.input:  # too short to have been cached
        return 1.0
    return min(1.0, step.call.bill.usage.cache_read / prompt_size(previous.call))


@dataclass(frozen=True)
class _UncalledModel:
    """A model that is priced, and never called."""

    name: str
    builtin: bool = False

    def complete(self, request: Request, cancel: Event) -> Reply:
        raise AssertionError("A what-if calls no model.")


class _SimulatedSession:
    """A `ModelSession` that calls nothing. It answers a summariser's request from the run's summaries."""

    def __init__(self, simulation: Simulation, result: Replayed, max_tokens: object) -> None:
        self.model: Model = _UncalledModel(simulation.steps[0].call.model, not simulation.real_model)
        self.trace = TraceWriter()
        self.step = 0
        self._simulation, self._result = simulation, result
        self._max_tokens = max_tokens if isinstance(max_tokens, int) else None
        self._ledger, self._in_ledger = Ledger(Limits()), 0

    @property
    def ledger(self) -> Ledger:
        """Brought up to date only when it is read, which few steps do."""
        ledger, result = self._ledger, self._result
        ledger.usage = total_usage([ledger.usage, *result.usages[self._in_ledger :]])
        ledger.cost_usd = result.billed_usd if result.is_priced else None
        self._in_ledger = len(result.usages)
        return ledger

    def ask(self, request: Request, *, role: Role | None = None, model: Model | None = None) -> Reply:
        simulation, result = self._simulation, self._result
        source: SummarySource
        same = simulation.recorded_summaries.get(self.step)
        if same and same.reply and _texts(same.request) == _texts(request):
            source, bill, reply = "recorded", same.call.bill, Reply(message=same.reply)
            reply = reply.model_copy(update={"stop": same.call.stop or "end"})
        else:
            source = "run" if simulation.summaries else "assumed"
            known, number = simulation.summaries or [ASSUMED], sum(result.summaries.values())
            summary = known[number % len(known)]
            parts = (*request.system, *request.messages[0].blocks)
            prompt = round(sum(map(simulation.block_tokens.of, parts)))
            bill = Bill(usage=Usage(input=prompt, output=summary.billed_within(self._max_tokens)))
            text = Text(text=summary.numbered(number).text)
            reply = Reply(message=Message(role="assistant", blocks=(text,)))
        result.charge(_Charge.of((model or self.model).name, bill.usage, bill))
        result.summariser_tokens += bill.usage.total
        result.summaries[source] = result.summaries.get(source, 0) + 1
        return reply

    def child(self) -> Self:
        return self

    def off_the_clock(self) -> AbstractContextManager[None]:
        return self._ledger.clock.paused()


def _texts(request: Request) -> list[str]:
    return [*(text.text for text in request.system), *(message.text for message in request.messages)]
