"""The net saving of each possible change in one trial: after the cache, and after fetching cut text again."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from operator import sub
from typing import Literal, NamedTuple

from scaffoldbench.analysis.audit.needs import Needs
from scaffoldbench.analysis.audit.repo_map import map_entries
from scaffoldbench.analysis.audit.residency import SHORT_REPLY_TOKENS, Conversation, TokenCost
from scaffoldbench.analysis.audit.trial import AgentAction, TrialAudit
from scaffoldbench.analysis.prompt_cache import MIN_CACHEABLE_TOKENS
from scaffoldbench.analysis.simulation import Replayed, Simulation
from scaffoldbench.analysis.unit_prices import USUAL, unit_prices
from scaffoldbench.context.load import load_compactor
from scaffoldbench.context.turns import failed
from scaffoldbench.record.events import Call
from scaffoldbench.record.messages import Message, Text, ToolResult
from scaffoldbench.record.tokens import CHARS_PER_TOKEN, text_tokens

STRATEGIES = ("none", "mask", "mask:batch=30", "selective")

_OUTPUT_CAPS = (1000, 2000)
_MAP_SIZES = (0, 256, 512, 1024, 2048, 4096)
_NOTICE_CHARS = 110
_REREAD_TURNS = 10
"""How long text that was read again stays in the context."""
_LIFETIME_SECONDS = {"5m": 300, "1h": 3600}
_FAILURE = re.compile(r"FAILED|FAIL:|ERROR|Traceback|[1-9]\d* (?:failed|errors?)\b")


class Change(NamedTuple):
    """A change to an arm. Changes of one kind are alternatives."""

    kind: Literal["cap", "passing_tests", "map", "compaction", "cache"]
    value: int | str = 0
    source: str = ""
    """For a cap, the tool or program whose output it cuts."""


@dataclass(frozen=True, slots=True)
class Saving:
    """What a change saves, how many things it cuts, and how many of those the agent needed later."""

    net: TokenCost
    cut: int = 0
    needed: int = 0

    def __add__(self, other: "Saving") -> "Saving":
        return Saving(self.net + other.net, self.cut + other.cut, self.needed + other.needed)


NOTHING = Saving(TokenCost())


def savings(trial: TrialAudit, exempt: Collection[str]) -> Iterator[tuple[Change, Saving]]:
    """The changes that edit no earlier request, and so cost no cache hits. No cap cuts `exempt` kinds."""
    needs = Needs(trial)
    yield from _shorter_results(trial, needs, exempt)
    yield from _smaller_maps(trial, needs)
    yield from _cache_lifetimes(trial)


def _shorter_results(
    trial: TrialAudit, needs: Needs, exempt: Collection[str]
) -> Iterator[tuple[Change, Saving]]:
    def without(action: AgentAction, start: int, end: int, *, is_needed: bool) -> Saving:
        # Text that was needed is fetched again: it saves nothing, and takes one more call.
        if is_needed or needs.needed_cut(action, start, end):
            return Saving(trial.main.extra_call(action.step) * -1, 1, 1)
        return Saving(trial.cost_of(action) * ((end - start - _NOTICE_CHARS) / len(action.result.text)), 1)

    for action in trial.main_actions:
        result, size = action.result, len(action.result.text)
        shows_code = bool(action.action_info.paths) and action.action_info.kind in ("file", "command")
        tokens = 0 if result.kind in exempt else text_tokens(result.text)
        for cap in _OUTPUT_CAPS:
            if tokens > cap:
                half = (size * cap // tokens - _NOTICE_CHARS) // 2
                # Code that the agent asked to read is needed, whether or not it quotes any.
                saving = without(action, half, size - half, is_needed=shows_code)
                yield Change("cap", cap, action.action_info.program or result.tool), saving
        if result.kind == "test" and not failed(result):
            last_line = result.text.rstrip().rfind("\n")
            if last_line > _NOTICE_CHARS:
                # `pytest | tail` exits with 0 whatever the tests did.
                hides_failure = _FAILURE.search(result.text) is not None
                yield Change("passing_tests"), without(action, 0, last_line, is_needed=hides_failure)


def _smaller_maps(trial: TrialAudit, needs: Needs) -> Iterator[tuple[Change, Saving]]:
    main = trial.main
    costs: defaultdict[str, TokenCost] = defaultdict(TokenCost)
    blocks: dict[str, Text] = {}
    for residency in main.maps:  # a compaction ends a block's residency, and begins another
        assert isinstance(residency.part, Text)
        costs[residency.part.text] += main.cost(residency)
        blocks.setdefault(residency.part.text, residency.part)
    for number, (text, cost) in enumerate(costs.items()):
        entries = [(entry, needs.led_to(blocks[text], entry.path)) for entry in map_entries(text)]
        # Later blocks add to the opening one, and have a budget of their own.
        for size in _MAP_SIZES if number == 0 else (0,):
            if cut := [(entry, user) for entry, user in entries if entry.end > size * CHARS_PER_TOKEN]:
                unused = sum(entry.end - entry.start for entry, user in cut if not user)
                heading = 0 if size else entries[0][0].start
                searches = [main.extra_call(user.step - 1) for _, user in cut if user]
                net = cost * ((unused + heading) / len(text)) + sum(searches, TokenCost()) * -1
                yield Change("map", size), Saving(net, len(cut), len(searches))


def _cache_lifetimes(trial: TrialAudit) -> Iterator[tuple[Change, Saving]]:
    """For Claude, whose cache must be asked for: turning it on, or keeping its entries for another time."""
    calls = [exchange.call for exchange in trial.main.exchanges]
    if not all(map(_is_billed_claude, calls)):
        return
    is_cached = any(call.bill.usage.input < call.bill.usage.prompt for call in calls)
    if (current := calls[0].bill.cache_ttl) is None and is_cached:
        return
    for ttl in _LIFETIME_SECONDS:
        if ttl != current:
            saved = sum(_saved_by_lifetime(agent, current, ttl) for agent in trial.agents)
            yield Change("cache", ttl), Saving(TokenCost(0, saved))


def _is_billed_claude(call: Call) -> bool:
    return not call.bill.estimated and "claude" in call.model.lower()


def _saved_by_lifetime(agent: Conversation, current: str | None, ttl: str) -> float:
    calls = [exchange.call for exchange in agent.exchanges]
    starts = [call.at - call.seconds for call in calls]
    pauses = [0.0, *map(sub, starts[1:], starts)]
    saved = 0.0
    for call, pause, old in zip(calls, pauses, agent.unchanged, strict=True):
        usage, prompt = call.bill.usage, call.bill.usage.prompt
        if (
            prompt < MIN_CACHEABLE_TOKENS
            or (current and usage.input == prompt)
            or not _is_billed_claude(call)
        ):
            continue
        read = usage.cache_read
        if pause > _LIFETIME_SECONDS[ttl]:
            read = 0
        elif (not current or pause > _LIFETIME_SECONDS[current]) and old >= MIN_CACHEABLE_TOKENS:
            read = max(read, round(old))
        fresh = min(usage.input, prompt - read) if current else 0
        would = unit_prices(call.model, prompt, ttl)
        did = unit_prices(call.model, prompt, current).of(usage)
        usd = would.of_counts(fresh, read, prompt - read - fresh, usage.output)
        saved += (1 - usd / did) * (call.bill.cost_usd or did) if did else 0
    return saved


def replayed_savings(trial: TrialAudit, *, real_model: bool, own: str) -> Iterator[tuple[Change, Saving]]:
    """What `whatif` predicts for other strategies than the arm's `own`, less the reads that they would cause.

    A strategy that would overflow is left out.
    """
    simulation = Simulation(trial.trace, real_model)
    if not simulation.steps:
        return
    simulation.block_tokens = trial.block_tokens
    recorded = simulation.as_recorded()

    def weight(calls: Replayed) -> float:
        return calls.usd if recorded.usd else sum(map(USUAL.of, calls.usages))

    as_billed = trial.usd / weight(recorded)
    for spec in STRATEGIES:
        if spec == own or (replayed := simulation.replay(load_compactor(spec), simulation.window)).overflowed:
            continue
        rereads = list(_rereads(trial, simulation, recorded, replayed))
        gross = TokenCost(_prompts(recorded) - _prompts(replayed), weight(recorded) - weight(replayed))
        net = gross + sum(rereads, TokenCost()) * -1
        edits = sum(action.is_edit for action in trial.main_actions)
        yield (
            Change("compaction", spec),
            Saving(TokenCost(net.tokens, net.usd * as_billed), edits, len(rereads)),
        )


def _rereads(
    trial: TrialAudit, simulation: Simulation, recorded: Replayed, replayed: Replayed
) -> Iterator[TokenCost]:
    """The cost of reading a file again, for each edit whose last read the strategy would have removed."""
    numbers = {step.call.step: number for number, step in enumerate(simulation.steps)}
    last_read: dict[str, ToolResult] = {}
    for action in trial.main_actions:
        paths = action.action_info.paths
        if action.action_info.kind == "file" and not action.result.is_error:
            last_read |= dict.fromkeys(paths, action.result)
        if not action.is_edit or (number := numbers.get(action.step)) is None:
            continue
        for path in paths:
            read = last_read.get(path)
            if read and _shows(recorded.views[number], read) and not _shows(replayed.views[number], read):
                del last_read[path]
                call, prompt = simulation.steps[number].call, replayed.prompts[number]
                prices = unit_prices(call.model, prompt, call.bill.cache_ttl) if recorded.usd else USUAL
                usage, size = call.bill.usage, trial.block_tokens.of(read)
                new = prices.cache_write if usage.cache_write else prices.input
                old = prices.cache_read if usage.cache_read else new
                held = min(_REREAD_TURNS, len(replayed.views) - number - 1)
                usd = (prompt + held * size) * old + size * new + SHORT_REPLY_TOKENS * prices.output
                yield TokenCost(prompt + (1 + held) * size, usd)


def _shows(view: Sequence[Message], read: ToolResult) -> bool:
    blocks = (block for message in reversed(view) for block in message.blocks)
    return any(type(block) is ToolResult and block.text == read.text for block in blocks)


def _prompts(replayed: Replayed) -> int:
    return sum(usage.prompt for usage in replayed.usages)
