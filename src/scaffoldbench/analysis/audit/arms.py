"""Sums the token audits of a run's trials into one audit for each arm. docs/audit.md defines the metrics."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from scaffoldbench.analysis.audit.advice import advice, never_cut, scaffold_of
from scaffoldbench.analysis.audit.cache import (
    file_times,
    fingerprint,
    has_stored_audit,
    store_audit,
    stored_audit,
)
from scaffoldbench.analysis.audit.metrics import ArmAudit, Audit, Category, Compactions, FixedTokens
from scaffoldbench.analysis.audit.residency import SEGMENTS
from scaffoldbench.analysis.audit.totals import Totals
from scaffoldbench.analysis.audit.trial import TrialAudit
from scaffoldbench.analysis.each_trial import ALONE, Workers, spread
from scaffoldbench.errors import InputError
from scaffoldbench.files import read_bytes
from scaffoldbench.model.price_records import rests_on_guess
from scaffoldbench.record.folder import PATCH, Run
from scaffoldbench.record.manifest import ArmInfo
from scaffoldbench.record.trial import Trial
from scaffoldbench.record.usage import total_cost, total_usage

_REPLAYED_STEPS = 2500
"""Other strategies are replayed on about this many of a run's steps, as each takes longer than the audit."""
_LEAST_REPLAYED_TRIALS = 5
_QUICK_STEPS = 1200
_LEAST_QUICK_TRIALS = 2
_QUICK_ARMS = 6


def audit(run: Run, workers: Workers = ALONE) -> Audit:
    """Audit every arm that has traces of model calls."""
    return _audit_of_all(run, workers)[0]


def cached_audit(run: Run, workers: Workers = ALONE) -> Audit:
    """The same, from the run's folder if nothing has changed since it was last audited."""
    times, before = file_times(run), fingerprint(run)
    if found := stored_audit(run, before):
        return found
    found, models = _audit_of_all(run, workers)
    if file_times(run) == times:
        store_audit(run, before, found, models)
    return found


def quick_audit(run: Run) -> Audit:
    """The stored audit if it still holds, or else one of a sample of the trials. It may have no arms."""
    if has_stored_audit(run) and (found := stored_audit(run, fingerprint(run))):
        return found
    sample = _sample(run, _QUICK_STEPS, _LEAST_QUICK_TRIALS)
    if sum(trial.steps for trial in sample) > 2 * _QUICK_STEPS:  # many arms, or very long trials
        used: Counter[str] = Counter()
        for trial in run.trials:
            used[trial.arm_id] += trial.usage.total * bool(trial.folder)
        largest = dict(used.most_common(_QUICK_ARMS))
        sample = [trial for trial in _sample(run, _QUICK_STEPS, 1) if trial.arm_id in largest]
    totals = _totals(run, sample, sample, ALONE)
    is_sample = len(sample) < sum(bool(trial.folder) for trial in run.trials)
    for each in totals.values() if is_sample else ():
        each.definitions.clear()  # a sample cannot show that a tool was never called
    return _audit_of(run, totals).model_copy(update={"is_sample": is_sample})


def _audit_of_all(run: Run, workers: Workers) -> tuple[Audit, list[str]]:
    """With the models that were called."""
    totals = _totals(run, run.trials, _sample(run, _REPLAYED_STEPS, _LEAST_REPLAYED_TRIALS), workers)
    if not totals:
        raise InputError(f"{run.path} has no traces of model calls. Name a run, or import trajectories.")
    return _audit_of(run, totals), [model for each in totals.values() for model in each.models]


def _sample(run: Run, steps: int, least: int) -> list[Trial]:
    """The same share of each arm's trials, from its shortest to its longest: about so many steps in all."""
    stored = [[trial for trial in run.trials_of(arm) if trial.folder] for arm in run.manifest.arms]
    share = steps / max(1, sum(max(1, trial.steps) for trials in stored for trial in trials))
    by_length = (sorted(trials, key=lambda trial: (trial.steps, trial.key)) for trials in stored)
    return [each for trials in by_length for each in spread(trials, max(least, int(share * len(trials))))]


def _totals(
    run: Run, trials: Sequence[Trial], replayed: Sequence[Trial], workers: Workers
) -> Mapping[str, Totals]:
    tasks = {task.id: task for task in run.manifest.tasks}
    arms = {arm.id: arm for arm in run.manifest.arms}
    to_replay = {trial.key for trial in replayed if scaffold_of(arms[trial.arm_id])}
    paid = {trial.arm_id for trial in run.trials if trial.cost_usd}

    def of_one(trial: Trial) -> Totals | None:
        trace = run.trace(trial)
        if not (trace and (audited := TrialAudit(trace, is_paid=trial.arm_id in paid)).main.exchanges):
            return None
        totals, patch = Totals(), run.file(trial, PATCH)
        totals.add(audited, trial, tasks[trial.task_id], read_bytes(patch) if patch else b"")
        totals.add_savings(audited, never_cut(arms[trial.arm_id]))
        if trial.key in to_replay:
            totals.add_replays(audited, arms[trial.arm_id])
        return totals

    by_arm: defaultdict[str, Totals] = defaultdict(Totals)
    for trial, totals in zip(trials, workers.map(of_one, trials), strict=True):
        if totals:
            by_arm[trial.arm_id] += totals
    return by_arm


def _audit_of(run: Run, totals: Mapping[str, Totals]) -> Audit:
    return Audit(arms=[_arm_audit(arm, totals[arm.id]) for arm in run.manifest.arms if arm.id in totals])


def _arm_audit(arm: ArmInfo, totals: Totals) -> ArmAudit:
    usage, ratios, counts, window = totals.usage, totals.ratios, totals.counts, totals.windows[-1]
    prefix, repo_map, task = (ratios[name].value or 0 for name in ("prefix", "repo_map", "opening"))
    return ArmAudit(
        arm=arm.label,
        trials=totals.trials,
        calls=totals.models.total(),
        input_tokens=usage.prompt,
        segments={segment: totals.segments[segment] for segment in SEGMENTS},
        prefix_tax=prefix,
        relevance_density=ratios["relevance"].value,
        retention_integral=ratios["retention"].value or 0,
        cache_hit_rate=usage.cache_read / usage.prompt,
        repo_map_tokens=min(round(totals.repo_map.tokens), totals.segments["retrieved_code"]),
        fixed_tokens=FixedTokens(prefix=prefix, repo_map=repo_map, task=task, total=prefix + repo_map + task),
        cache_miss_tokens=round(totals.cache_misses.tokens),
        cache_miss_usd=totals.as_money(totals.cache_misses.usd),
        usage=usage,
        cost_usd=total_cost(bill.cost_usd for bill in totals.bills),
        estimated=any(bill.estimated for bill in totals.bills),
        cache_rate_guessed=rests_on_guess(arm, usage),
        by_tool=totals.tools.ranked(totals),
        by_command=totals.commands.ranked(totals),
        by_category=[
            Category(name=name, trials=int(tokens.whole), input_tokens=int(tokens.part))
            for name, tokens in sorted(totals.categories.items())
        ],
        tools_defined=sorted(totals.definitions),
        tools_called=sorted(totals.tools_called),
        peak_tokens=max(totals.peaks),
        context_window=window,
        peak_use=max(totals.peaks) / window if window else None,
        read_utilisation=ratios["read_utilisation"].value,
        read_coverage_on_failures=ratios["coverage"].value,
        failures_with_gold_files=int(ratios["coverage"].whole),
        repeated_calls=counts["repeated"],
        loop_rate=ratios["loops"].value or 0,
        turns_to_first_edit=statistics.median(totals.first_edits) if totals.first_edits else None,
        alerts=counts["alerts"],
        offloaded=counts["offloaded"],
        recalls=counts["recalls"],
        compactions=Compactions(
            count=counts["compactions"],
            trials=counts["compacted"],
            compression_ratio=ratios["compression"].value,
            string_survival=ratios["survival"].value,
            refetches=counts["refetches"],
            thinking_dropped=counts["thinking"],
            forced=None if counts["forced_unknown"] else counts["forced"],
            last_resorts=counts["last_resorts"],
            summarisers=dict(totals.summarisers),
            summariser_failures=counts["summariser_failures"],
            summariser_usage=total_usage(bill.usage for bill in totals.summariser_bills),
            summariser_cost_usd=total_cost(bill.cost_usd for bill in totals.summariser_bills),
        ),
        own_loop=bool(scaffold_of(arm)),
        cleanups=advice(arm, totals),
    )
