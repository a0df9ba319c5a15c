"""`whatif`: simulates other compaction strategies on stored traces, with the agent's actions held fixed."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from scaffoldbench.analysis.each_trial import ALONE, Workers
from scaffoldbench.analysis.prompt_cache import CacheKind, cache_kind
from scaffoldbench.analysis.simulation import Footprint, Simulation, SummarySource
from scaffoldbench.analysis.summaries import sample_of_summaries
from scaffoldbench.context.load import Strategy
from scaffoldbench.context.strategies.summary import Summary
from scaffoldbench.errors import InputError
from scaffoldbench.model.price_records import would_rest_on_guess
from scaffoldbench.record.base import Record
from scaffoldbench.record.events import Call
from scaffoldbench.record.folder import Run
from scaffoldbench.record.manifest import ArmInfo
from scaffoldbench.record.trial import Trial
from scaffoldbench.record.usage import total_cost, total_usage

CAVEAT = (
    "Each agent's actions are held fixed, so this predicts cost and not success. An agent that sees less "
    "may act differently, and take more steps."
)


class ArmWhatIf(Record):
    """One arm as it was recorded, and under each strategy."""

    arm: str
    trials: int
    context_window: int | None
    cache: str
    estimated: bool
    """No provider counted the recorded tokens."""
    cache_rate_guessed: bool
    recorded: Footprint
    strategies: list[Footprint]


class WhatIf(Record):
    """What `whatif --json` prints."""

    caveat: str = CAVEAT
    arms: list[ArmWhatIf]


class _TrialWhatIf(NamedTuple):
    footprints: list[Footprint]
    """As recorded, and then under each strategy."""
    window: int | None
    cache: CacheKind
    estimated: bool
    models: set[str]


def whatif(
    run: Run, strategies: Sequence[Strategy], window: int | None = None, workers: Workers = ALONE
) -> WhatIf:
    if any(strategy.name == "server" for strategy in strategies):
        raise InputError(
            "`server` acts inside the provider, so it cannot be replayed. Try `mask`, or run it."
        )
    may_summarise = any(each.code or isinstance(each.settings, Summary) for each in strategies)
    summaries = sample_of_summaries(run) if may_summarise else ()
    is_real = {arm.id: arm.measures_model for arm in run.manifest.arms}

    def simulate(trial: Trial) -> _TrialWhatIf | None:
        if (trace := run.trace(trial)) is None:
            return None
        simulation = Simulation(trace, is_real[trial.arm_id], summaries=summaries)
        if not (calls := [step.call for step in simulation.steps]):
            return None
        size = window or simulation.window
        return _TrialWhatIf(
            [simulation.recorded(), *(simulation.under(strategy, size) for strategy in strategies)],
            size,
            cache_kind(calls),
            any(call.bill.estimated for call in calls),
            {call.model for call in trace.all(Call)},
        )

    by_arm = defaultdict(list)
    for trial, found in zip(run.trials, workers.map(simulate, run.trials), strict=True):
        if found:
            by_arm[trial.arm_id].append(found)
    if not by_arm:
        raise InputError(f"{run.path} has no traces of model calls. Name a run, or import trajectories.")
    return WhatIf(arms=[_arm(arm, by_arm[arm.id]) for arm in run.manifest.arms if arm.id in by_arm])


def _arm(arm: ArmInfo, trials: Sequence[_TrialWhatIf]) -> ArmWhatIf:
    recorded, *others = map(_total, zip(*(trial.footprints for trial in trials), strict=True))
    models = {model for trial in trials for model in trial.models}
    return ArmWhatIf(
        arm=arm.label,
        trials=len(trials),
        context_window=trials[-1].window,
        cache=", ".join(sorted({trial.cache for trial in trials})),
        estimated=any(trial.estimated for trial in trials),
        cache_rate_guessed=any(would_rest_on_guess(models, each.usage) for each in (recorded, *others)),
        recorded=recorded,
        strategies=others,
    )


def _total(footprints: Sequence[Footprint]) -> Footprint:
    summaries: Counter[SummarySource] = Counter()
    for footprint in footprints:
        summaries.update(footprint.summaries)
    return Footprint(
        compaction=footprints[0].compaction,
        usage=total_usage(footprint.usage for footprint in footprints),
        cost_usd=total_cost(footprint.cost_usd for footprint in footprints),
        compactions=sum(footprint.compactions for footprint in footprints),
        trials_compacted=sum(footprint.trials_compacted for footprint in footprints),
        overflows=sum(footprint.overflows for footprint in footprints),
        peak_tokens=max(footprint.peak_tokens for footprint in footprints),
        summariser_tokens=sum(footprint.summariser_tokens for footprint in footprints),
        summaries=dict(summaries),
    )
