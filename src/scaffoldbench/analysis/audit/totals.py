"""The sums that an arm's audit is made from. Those of one trial are small, and can be added to others."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, fields
from typing import Any, Self

from scaffoldbench.analysis.audit.metrics import Source
from scaffoldbench.analysis.audit.residency import PREFIX, TokenCost
from scaffoldbench.analysis.audit.savings import NOTHING, Change, Saving, replayed_savings, savings
from scaffoldbench.analysis.audit.trial import TrialAudit
from scaffoldbench.analysis.block_tokens import prompt_size
from scaffoldbench.model.load import context_window
from scaffoldbench.model.prices import is_priced
from scaffoldbench.record.events import Call, Note, Start, ToolRun
from scaffoldbench.record.manifest import ArmInfo, TaskInfo
from scaffoldbench.record.messages import Segment, ToolSpec
from scaffoldbench.record.trial import Trial
from scaffoldbench.record.usage import Bill, Usage, total_cost, total_usage
from scaffoldbench.task.patches import changed_paths

_LOOP_MIN_CALLS = 3
"""A trial counts as looping if it makes the same call this many times with no edit in between."""


@dataclass(frozen=True)
class Ratio:
    """A numerator and a denominator."""

    part: float = 0
    whole: float = 0

    def __add__(self, other: "Ratio") -> "Ratio":
        return Ratio(self.part + other.part, self.whole + other.whole)

    @property
    def value(self) -> float | None:
        return self.part / self.whole if self.whole else None


@dataclass
class SourceTotals:
    """Calls, returned tokens and input cost, by tool or by shell program."""

    calls: Counter[str] = field(default_factory=Counter)
    returned: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    costs: defaultdict[str, TokenCost] = field(default_factory=lambda: defaultdict(TokenCost))

    def __iadd__(self, other: Self) -> Self:
        _add_fields(self, other)
        return self

    def ranked(self, totals: "Totals") -> list[Source]:
        return [
            Source(
                name=name,
                calls=self.calls[name],
                tokens_returned=round(self.returned[name]),
                input_tokens=round(self.costs[name].tokens),
                cost_usd=totals.as_money(self.costs[name].usd),
            )
            for name in sorted(self.calls, key=lambda name: (-self.costs[name].tokens, name))
        ]


def _no_saving() -> Saving:
    return NOTHING


@dataclass
class Totals:
    """The sums over some trials of one arm."""

    bills: list[Bill] = field(default_factory=list)
    """One for each trial, as are `summariser_bills`, `peaks` and `windows`."""
    summariser_bills: list[Bill] = field(default_factory=list)
    peaks: list[int] = field(default_factory=list)
    windows: list[int | None] = field(default_factory=list)
    first_edits: list[int] = field(default_factory=list)
    models: Counter[str] = field(default_factory=Counter)
    """The calls to each."""
    usd: float = 0.0
    """What the calls cost, or would at usual prices where they have none. See `as_money`."""
    segments: Counter[Segment] = field(default_factory=Counter)
    ratios: defaultdict[str, Ratio] = field(default_factory=lambda: defaultdict(Ratio))
    counts: Counter[str] = field(default_factory=Counter)
    tools: SourceTotals = field(default_factory=SourceTotals)
    commands: SourceTotals = field(default_factory=SourceTotals)
    tools_called: Counter[str] = field(default_factory=Counter)
    """In how many trials."""
    definitions: defaultdict[str, TokenCost] = field(default_factory=lambda: defaultdict(TokenCost))
    skills: TokenCost = field(default_factory=TokenCost)
    repo_map: TokenCost = field(default_factory=TokenCost)
    cache_misses: TokenCost = field(default_factory=TokenCost)
    categories: defaultdict[str, Ratio] = field(default_factory=lambda: defaultdict(Ratio))
    summarisers: Counter[str] = field(default_factory=Counter)
    savings: defaultdict[Change, Saving] = field(default_factory=lambda: defaultdict(_no_saving))
    replayed_trials: int = 0
    replayed_usd: float = 0.0
    replays: Counter[Change] = field(default_factory=Counter)
    """How many of the replayed trials each strategy brought to their end."""

    def __iadd__(self, other: Self) -> Self:
        _add_fields(self, other)
        return self

    @property
    def trials(self) -> int:
        return len(self.peaks)

    @property
    def usage(self) -> Usage:
        return total_usage(bill.usage for bill in self.bills)

    def as_money(self, usd: float) -> float | None:
        """A part of `usd` in dollars: 0 if the model is free, and `None` if some price is not known."""
        if (cost := total_cost(bill.cost_usd for bill in self.bills)) == 0:
            return 0.0
        return None if cost is None or not all(map(is_priced, self.models)) else usd

    def add(self, audited: TrialAudit, trial: Trial, task: TaskInfo, patch: bytes) -> None:
        calls = [call for call in audited.trace.all(Call) if not call.error]
        self.bills.append(bill := _summed([call.bill for call in calls]))
        self.summariser_bills.append(_summed([call.bill for call in calls if call.role == "summariser"]))
        self.models.update(call.model for call in calls)
        self.usd += audited.usd
        self.categories[task.category or task.repo or "uncategorised"] += Ratio(bill.usage.prompt, 1)
        if key_files := task.gold_files or changed_paths(patch):
            self.ratios["relevance"] += Ratio(audited.relevant_tokens(key_files), bill.usage.prompt)
        if trial.resolved is False and task.gold_files:
            self.ratios["coverage"] += Ratio(audited.opened(task.gold_files), 1)
        self.ratios["read_utilisation"] += Ratio(*audited.read_utilisation(patch.decode(errors="replace")))
        self._add_requests(audited)
        self._add_actions(audited)
        self._add_compactions(audited)

    def add_savings(self, audited: TrialAudit, exempt: Collection[str]) -> None:
        for change, saving in savings(audited, exempt):
            self.savings[change] += saving

    def add_replays(self, audited: TrialAudit, arm: ArmInfo) -> None:
        self.replayed_trials += 1
        self.replayed_usd += audited.usd
        for change, saving in replayed_savings(audited, real_model=arm.measures_model, own=arm.compaction):
            self.savings[change] += saving
            self.replays[change] += 1

    def _add_requests(self, audited: TrialAudit) -> None:
        main = audited.main
        for conversation in audited.conversations.values():
            self.segments.update(conversation.segments)
            self.repo_map += sum(map(conversation.cost, conversation.maps), TokenCost())
        sizes = [prompt_size(exchange.call) for exchange in main.exchanges]
        self.peaks.append(max(sizes))
        self.cache_misses += sum((agent.cache_misses for agent in audited.agents), TokenCost())
        self.ratios["retention"] += Ratio(sum(sizes), 1)
        prefix = sum(main.segments[name] for name in PREFIX)
        self.ratios["prefix"] += Ratio(prefix, len(sizes))
        self.ratios["repo_map"] += Ratio(sum(main.cost(each).tokens for each in main.maps), len(sizes))
        self.ratios["opening"] += Ratio(main.rest_of_opening(), len(sizes))
        given = next((start.context_window for start in audited.trace.all(Start)), None)
        self.windows.append(window := given or context_window(main.exchanges[0].call.model))
        if window and audited.compactions:
            self.counts["longer_than_window"] += audited.uncompacted_tokens() > window
        for conversation, residency in audited.residencies():
            if type(residency.part) is ToolSpec:
                self.definitions[residency.part.name] += conversation.cost(residency)
            elif residency.segment == "skill_descriptions":
                self.skills += conversation.cost(residency)

    def _add_actions(self, audited: TrialAudit) -> None:
        for action in audited.actions:
            self.counts["recalls"] += action.action_info.kind == "recall"
            returned, cost = audited.block_tokens.of(action.result), audited.cost_of(action)
            for sources, name in (
                (self.tools, action.result.tool),
                (self.commands, action.action_info.program),
            ):
                if name:
                    sources.calls[name] += 1
                    sources.returned[name] += returned
                    sources.costs[name] += cost
        self.tools_called.update(audited.tools_called())
        repeats = audited.repeats()
        self.counts["repeated"] += sum(map(bool, repeats))
        self.ratios["loops"] += Ratio(max(repeats, default=0) >= _LOOP_MIN_CALLS - 1, 1)
        if step := audited.first_edit():
            self.first_edits.append(step)

    def _add_compactions(self, audited: TrialAudit) -> None:
        self.counts["compactions"] += len(audited.compactions)
        self.counts["compacted"] += bool(audited.compactions)
        self.counts["refetches"] += audited.refetches() if audited.compactions else 0
        self.counts["offloaded"] += sum(run.offloaded is not None for run in audited.trace.all(ToolRun))
        self.ratios["survival"] += Ratio(*audited.string_survival())
        for event in audited.compactions:
            self.ratios["compression"] += Ratio(event.tokens_before, event.tokens_after)
            self.counts["thinking"] += event.thinking_dropped
            self.counts["forced"] += bool(event.forced)
            self.counts["forced_unknown"] += event.forced is None
            self.counts["last_resorts"] += any(key.startswith("last_resort") for key in event.details)
            self.counts["summariser_failures"] += "summariser_failed" in event.details
            if author := event.details.get("summariser"):
                self.summarisers[str(author)] += 1
        for note in audited.trace.all(Note):
            self.counts["alerts"] += note.kind == "alert"
            self.counts["thinking"] += note.details["blocks"] if note.kind == "thinking_dropped" else 0


def _summed(bills: list[Bill]) -> Bill:
    return Bill(
        usage=total_usage(bill.usage for bill in bills),
        cost_usd=total_cost(bill.cost_usd for bill in bills),
        estimated=any(bill.estimated for bill in bills),
    )


def _add_fields(mine: Any, other: Any) -> None:
    for name in (each.name for each in fields(mine)):
        own, added = getattr(mine, name), getattr(other, name)
        if isinstance(own, dict):
            for key, value in added.items():
                own[key] += value
        else:
            own += added
            setattr(mine, name, own)
