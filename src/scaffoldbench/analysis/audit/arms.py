"""Sums the token audits of a run's trials into one audit for each arm. docs/audit.md defines the metrics."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from scaffoldbench.analysis.audit.metrics import (
    ArmAudit,
    Audit,
    Category,
    Cleanup,
    Compactions,
    Source,
)
from scaffoldbench.analysis.audit.residency import PREFIX, SEGMENTS, TokenCost
from scaffoldbench.analysis.audit.savings import savings
from scaffoldbench.analysis.audit.trial import TrialAudit
from scaffoldbench.analysis.block_tokens import prompt_size
from scaffoldbench.errors import InputError
from scaffoldbench.files import read_bytes
from scaffoldbench.model.load import context_window
from scaffoldbench.model.price_records import rests_on_guess
from scaffoldbench.record.events import Call, Note, Start, ToolRun
from scaffoldbench.record.folder import PATCH, Run
from scaffoldbench.record.manifest import ArmInfo, TaskInfo
from scaffoldbench.record.messages import Segment, ToolSpec
from scaffoldbench.record.trial import Trial
from scaffoldbench.record.usage import Bill, total_cost, total_usage
from scaffoldbench.task.patches import changed_paths

_LOOP_MIN_CALLS = 3
"""A trial counts as looping if it makes the same call this many times with no edit in between."""


def audit(run: Run) -> Audit:
    """Audit every arm that has traces of model calls."""
    tasks = {task.id: task for task in run.manifest.tasks}
    arms = []
    for arm in run.manifest.arms:
        # One trace is in memory at a time, so that a large run can be audited.
        totals = _ArmTotals()
        for trial in run.trials_of(arm):
            if (trace := run.trace(trial)) and (audited := TrialAudit(trace)).main.exchanges:
                patch = run.file(trial, PATCH)
                totals.add(audited, trial, tasks[trial.task_id], read_bytes(patch) if patch else b"")
        if totals.peaks:
            arms.append(totals.arm_audit(arm))
    if not arms:
        raise InputError(f"{run.path} has no traces of model calls. Name a run, or import trajectories.")
    return Audit(arms=arms)


@dataclass
class _Ratio:
    """A running numerator and denominator."""

    part: float = 0
    whole: float = 0

    def add(self, part: float, whole: float = 1) -> None:
        self.part += part
        self.whole += whole

    @property
    def value(self) -> float | None:
        return self.part / self.whole if self.whole else None


@dataclass
class _SourceTotals:
    """Calls, returned tokens and input cost, by tool or by shell program."""

    calls: Counter[str] = field(default_factory=Counter)
    returned: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    costs: defaultdict[str, TokenCost] = field(default_factory=lambda: defaultdict(TokenCost))

    def ranked(self) -> list[Source]:
        return [
            Source(
                name=name,
                calls=self.calls[name],
                tokens_returned=round(self.returned[name]),
                input_tokens=round(self.costs[name].tokens),
                cost_usd=_none_if_nan(self.costs[name].usd),
            )
            for name in sorted(self.calls, key=lambda name: (-self.costs[name].tokens, name))
        ]


class _ArmTotals:
    """Accumulates the audits of one arm's trials."""

    def __init__(self) -> None:
        self.bills: list[Bill] = []
        self.summariser_bills: list[Bill] = []
        self.segments: Counter[Segment] = Counter()
        self.ratios: defaultdict[str, _Ratio] = defaultdict(_Ratio)
        self.counts: Counter[str] = Counter()
        self.tools, self.commands = _SourceTotals(), _SourceTotals()
        self.definitions: defaultdict[str, TokenCost] = defaultdict(TokenCost)
        self.skills = TokenCost()
        self.savings: defaultdict[str, TokenCost] = defaultdict(TokenCost)
        self.categories: defaultdict[str, _Ratio] = defaultdict(_Ratio)
        self.summarisers: Counter[str] = Counter()
        self.peaks: list[int] = []
        self.first_edits: list[int] = []
        self.window: int | None = None

    def add(self, audited: TrialAudit, trial: Trial, task: TaskInfo, patch: bytes) -> None:
        calls = [call for call in audited.trace.all(Call) if not call.error]
        input_tokens = sum(call.bill.usage.prompt for call in calls)
        self.bills += [call.bill for call in calls]
        self.summariser_bills += [call.bill for call in calls if call.role == "summariser"]
        self.categories[task.category or task.repo or "uncategorised"].add(input_tokens)
        if key_files := task.gold_files or changed_paths(patch):
            self.ratios["relevance"].add(audited.relevant_tokens(key_files), input_tokens)
        if trial.resolved is False and task.gold_files:
            self.ratios["coverage"].add(audited.opened(task.gold_files))
        self.ratios["read_utilisation"].add(*audited.read_utilisation(patch.decode(errors="replace")))
        self._add_requests(audited)
        self._add_actions(audited)
        self._add_compactions(audited)
        for action, cost in savings(audited):
            self.savings[action] += cost

    def _add_requests(self, audited: TrialAudit) -> None:
        main = audited.main
        for conversation in audited.conversations.values():
            for split in conversation.splits:
                self.segments.update(split)
        sizes = [prompt_size(exchange.call) for exchange in main.exchanges]
        self.peaks.append(max(sizes))
        self.ratios["retention"].add(sum(sizes))
        self.ratios["prefix"].add(sum(split[name] for split in main.splits for name in PREFIX), len(sizes))
        given = next((start.context_window for start in audited.trace.all(Start)), None)
        self.window = given or context_window(main.exchanges[0].call.model)
        for conversation, residency in audited.residencies():
            if isinstance(residency.part, ToolSpec):
                self.definitions[residency.part.name] += conversation.cost(residency)
            elif residency.segment == "skill_descriptions":
                self.skills += conversation.cost(residency)

    def _add_actions(self, audited: TrialAudit) -> None:
        costs: defaultdict[int, TokenCost] = defaultdict(TokenCost)
        for resident in audited.resident_results:
            costs[id(resident.action)] += resident.cost()
        for action in audited.actions:
            self.counts[f"{action.action_info.kind} results"] += 1
            for sources, name in (
                (self.tools, action.result.tool),
                (self.commands, action.action_info.program),
            ):
                if name:
                    sources.calls[name] += 1
                    sources.returned[name] += audited.block_tokens.of(action.result)
                    sources.costs[name] += costs[id(action)]
        repeats = audited.repeats()
        self.counts["repeated"] += sum(map(bool, repeats))
        self.ratios["loops"].add(max(repeats, default=0) >= _LOOP_MIN_CALLS - 1)
        if step := audited.first_edit():
            self.first_edits.append(step)

    def _add_compactions(self, audited: TrialAudit) -> None:
        self.counts["compactions"] += len(audited.compactions)
        self.counts["compacted"] += bool(audited.compactions)
        self.counts["refetches"] += audited.refetches()
        self.counts["offloaded"] += sum(run.offloaded is not None for run in audited.trace.all(ToolRun))
        self.ratios["survival"].add(*audited.string_survival())
        for event in audited.compactions:
            self.ratios["compression"].add(event.tokens_before, event.tokens_after)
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

    def arm_audit(self, arm: ArmInfo) -> ArmAudit:
        usage, ratios, counts = total_usage(bill.usage for bill in self.bills), self.ratios, self.counts
        return ArmAudit(
            arm=arm.label,
            trials=len(self.peaks),
            calls=len(self.bills),
            input_tokens=usage.prompt,
            segments={segment: self.segments[segment] for segment in SEGMENTS},
            prefix_tax=ratios["prefix"].value or 0,
            relevance_density=ratios["relevance"].value,
            retention_integral=ratios["retention"].value or 0,
            cache_hit_rate=usage.cache_read / usage.prompt,
            usage=usage,
            cost_usd=total_cost(bill.cost_usd for bill in self.bills),
            estimated=any(bill.estimated for bill in self.bills),
            cache_rate_guessed=rests_on_guess(arm, usage),
            by_tool=self.tools.ranked(),
            by_command=self.commands.ranked(),
            by_category=[
                Category(name=name, trials=int(tokens.whole), input_tokens=int(tokens.part))
                for name, tokens in sorted(self.categories.items())
            ],
            tools_defined=sorted(self.definitions),
            tools_called=sorted(self.tools.calls),
            peak_tokens=max(self.peaks),
            context_window=self.window,
            peak_use=max(self.peaks) / self.window if self.window else None,
            read_utilisation=ratios["read_utilisation"].value,
            read_coverage_on_failures=ratios["coverage"].value,
            failures_with_gold_files=int(ratios["coverage"].whole),
            repeated_calls=counts["repeated"],
            loop_rate=ratios["loops"].value or 0,
            turns_to_first_edit=statistics.median(self.first_edits) if self.first_edits else None,
            alerts=counts["alerts"],
            offloaded=counts["offloaded"],
            recalls=counts["recall results"],
            compactions=Compactions(
                count=counts["compactions"],
                trials=counts["compacted"],
                compression_ratio=ratios["compression"].value,
                string_survival=ratios["survival"].value,
                refetches=counts["refetches"],
                thinking_dropped=counts["thinking"],
                forced=None if counts["forced_unknown"] else counts["forced"],
                last_resorts=counts["last_resorts"],
                summarisers=dict(self.summarisers),
                summariser_failures=counts["summariser_failures"],
                summariser_usage=total_usage(bill.usage for bill in self.summariser_bills),
                summariser_cost_usd=total_cost(bill.cost_usd for bill in self.summariser_bills),
            ),
            cleanups=_ranked([*self.savings.items(), *self._unused()]),
        )

    def _unused(self) -> Iterable[tuple[str, TokenCost]]:
        for name, cost in self.definitions.items():
            if name not in self.tools.calls:
                yield f"Remove the tool `{name}`: it was never called", cost
        if not self.counts["skill results"]:
            yield "Remove the skills: none was loaded", self.skills


def _ranked(actions: Iterable[tuple[str, TokenCost]]) -> list[Cleanup]:
    cleanups = [
        Cleanup(action=action, tokens=round(cost.tokens), cost_usd=_none_if_nan(cost.usd))
        for action, cost in actions
        if cost.tokens >= 1 or cost.usd > 1e-6
    ]
    return sorted(cleanups, key=lambda cleanup: (-(cleanup.cost_usd or 0), -cleanup.tokens, cleanup.action))


def _none_if_nan(usd: float) -> float | None:
    return None if math.isnan(usd) else usd
