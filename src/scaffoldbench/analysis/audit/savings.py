"""Estimates the tokens and money that changes to a scaffold would have saved in a trial."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator

from scaffoldbench.analysis.audit.residency import TokenCost
from scaffoldbench.analysis.audit.trial import TrialAudit
from scaffoldbench.context.turns import failed
from scaffoldbench.record.events import MAIN_SPAN

LONG_OUTPUT_TOKENS = 1000
OLD_TURNS = 10

_ONE_LINE_TOKENS = 30


def savings(trial: TrialAudit) -> Iterator[tuple[str, TokenCost]]:
    """Yield each suggested change with its saving. Each is estimated on its own, so savings overlap."""
    yield from _tool_result_savings(trial)
    calls = [exchange.call for exchange in trial.main.exchanges]
    if not any(call.bill.estimated for call in calls):
        cached = any(call.bill.usage.input < call.bill.usage.prompt for call in calls)
        action = "Avoid cache misses on unchanged input" if cached else "Turn on prompt caching"
        yield action, TokenCost(0, trial.main.cache_misses.usd)
        yield (
            "Compact less often: each compaction writes the input to the cache again",
            TokenCost(0, trial.main.cache_rewrites.usd),
        )


def _tool_result_savings(trial: TrialAudit) -> Iterator[tuple[str, TokenCost]]:
    edits: defaultdict[str, list[int]] = defaultdict(list)
    for action in trial.main_actions:
        for path in action.action_info.paths if action.is_edit else ():
            edits[path].append(action.step)
    repeated = {
        id(action) for action, times in zip(trial.main_actions, trial.repeats(), strict=True) if times
    }
    for resident in trial.resident_results:
        action, size = resident.action, resident.residency.tokens
        if action.action_info.kind == "skill" or action.span != MAIN_SPAN:
            continue
        yield (
            f"Use observation masking after {OLD_TURNS} turns (compaction `mask`)",
            resident.cost(action.step + OLD_TURNS),
        )
        if id(action) in repeated:
            yield "Avoid repeating a call with no edit in between", resident.cost()
        if action.action_info.kind == "test" and not failed(action.result) and size > _ONE_LINE_TOKENS:
            cost = resident.cost() * (1 - _ONE_LINE_TOKENS / size)
            yield 'Show a passing test run as one line ([output] mode = "failures")', cost
        if size > LONG_OUTPUT_TOKENS:
            source = action.action_info.program or action.result.tool
            cost = resident.cost() * (1 - LONG_OUTPUT_TOKENS / size)
            yield f"Cap the output of `{source}` at {LONG_OUTPUT_TOKENS:,} tokens", cost
        if action.action_info.kind == "file":
            later = (
                edits[path][bisect_right(edits[path], action.step) :] for path in action.action_info.paths
            )
            if changed_at := min((steps[0] for steps in later if steps), default=0):
                yield (
                    "Drop reads of files that have changed since (compaction `selective`)",
                    resident.cost(changed_at),
                )
