"""Builds the charts of the overview page from a run's results."""

from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from statistics import fmean

from scaffoldbench.analysis.audit.residency import SEGMENTS
from scaffoldbench.analysis.audit.trial import TrialAudit
from scaffoldbench.analysis.estimators import Estimate
from scaffoldbench.analysis.summary import ArmSummary, graded, useful_usage
from scaffoldbench.formatting import dollars, percent, plural
from scaffoldbench.record.folder import Run
from scaffoldbench.record.manifest import ArmInfo
from scaffoldbench.record.messages import Segment
from scaffoldbench.record.trial import Trial
from scaffoldbench.record.usage import total_cost
from scaffoldbench.report.figures import rate_with_interval
from scaffoldbench.report.pages.plot_geometry import RATE, Axis, Plot, Point, abbreviated

TRACES_PER_ARM = 20
_COLOURS = 10
_COST_MEASURES: list[tuple[str, Callable[[float], str], Callable[[Trial], float | None]]] = [
    ("cost of a trial, with a private cache", dollars, lambda trial: trial.private_cost_usd),
    ("cost of a trial", dollars, lambda trial: trial.cost_usd),
    ("tokens in a trial", abbreviated, lambda trial: useful_usage(trial).total),
]


def colour(index: int) -> str:
    return f"c{index % _COLOURS}"


def rates_by_k(arms: Sequence[ArmSummary]) -> Plot | None:
    """Plot pass@k and Pass^k against k, if there is more than one attempt."""
    largest_k = max((len(arm.rates) for arm in arms), default=0)
    if largest_k < 2:
        return None
    plot = Plot("pass@k (solid) and Pass^k (dashed)", Axis.of("k", 0.8, largest_k + 0.2, _integer, 1), RATE)
    for index, arm in enumerate(arms):
        for name, rates, style in (("pass@", arm.pass_at_k, ""), ("Pass^", arm.pass_hat_k, "dashed")):
            points = [(int(k), rate) for k, rate in rates.items() if rate is not None]
            plot.add("line", points, f"{colour(index)} {style}")
            for k, rate in points:
                plot.add(
                    "dot", [(k, rate)], f"{colour(index)} {style}", f"{arm.arm}: {name}{k} {percent(rate)}"
                )
    return plot


def rate_by_cost(run: Run, arms: Sequence[ArmSummary]) -> Plot | None:
    """Plot pass@1 against the first of `_COST_MEASURES` that is known for most arms, and at least two."""
    trials = [graded(run.trials_of(arm)) for arm in run.manifest.arms]
    for title, format_value, cost_of in _COST_MEASURES:
        totals = [total_cost(map(cost_of, of_arm)) if of_arm else None for of_arm in trials]
        costs = {index: total / len(trials[index]) for index, total in enumerate(totals) if total is not None}
        scored = sum(map(bool, trials))
        if any(costs.values()) and len(costs) > max(scored / 2, 1):
            guessed = format_value is dollars and any(arm.cache_rate_guessed for arm in arms)
            plot = _against_cost(arms, costs, title + " (guessed cache rate)" * guessed, format_value)
            if len(costs) < scored:
                plot.title += f"; unknown for {plural(scored - len(costs), 'arm')}"
            return plot
    return None


def _against_cost(
    arms: Sequence[ArmSummary],
    costs: Mapping[int, float],
    title: str,
    format_value: Callable[[float], str],
) -> Plot:
    shown = [
        (index, cost, estimate)
        for index, cost in costs.items()
        if (estimate := arms[index].rates[0].pass_at_k)
    ]
    highest_cost = max(cost for _, cost, _ in shown)
    plot = Plot(
        "pass@1 against cost, with the Pareto frontier",
        Axis.of(title, 0, highest_cost * 1.1, format_value),
        RATE,
    )
    plot.add(
        "line", pareto_frontier([(cost, estimate.value) for _, cost, estimate in shown]), "frontier dashed"
    )
    for index, cost, estimate in shown:
        add_estimate(plot, cost, estimate, colour(index), f"{arms[index].arm}, {format_value(cost)}")
    return plot


def pareto_frontier(points: Sequence[Point]) -> list[Point]:
    """The (cost, rate) points with a higher rate than every cheaper point."""
    best: list[Point] = []
    for cost, rate in sorted(points, key=lambda point: (point[0], -point[1])):
        if not best or rate > best[-1][1]:
            best.append((cost, rate))
    return best


def context_by_step(run: Run) -> tuple[list[Plot], list[tuple[Segment, str]]]:
    """Plot each arm's context size by step, on shared axes. Also return the legend of segments."""
    means = {arm.label: steps for arm in run.manifest.arms if (steps := _mean_splits(run, arm))}
    if not means:
        return [], []
    x = Axis.of("step", 1, max(map(len, means.values())), _integer, 1)
    y = Axis.of(
        "", 0, 1.05 * max(sum(step.values()) for steps in means.values() for step in steps), abbreviated
    )
    used = [s for s in SEGMENTS if any(step[s] for steps in means.values() for step in steps)]
    legend = [(segment, f"s{SEGMENTS.index(segment)}") for segment in used]
    return [_stacked(Plot(label, x, y), steps, legend) for label, steps in means.items()], legend


def add_estimate(plot: Plot, x: float, estimate: Estimate, classes: str, name: str) -> None:
    plot.add("line", [(x, end) for end in estimate.ci or ()], f"{classes} whisker")
    plot.add("dot", [(x, estimate.value)], classes, f"{name}: {rate_with_interval(estimate)}")


def _mean_splits(run: Run, arm: ArmInfo) -> list[dict[Segment, float]]:
    """The mean tokens by segment at each step, over the sampled trials that reached that step."""
    trials: list[Trial] = sorted((t for t in run.trials_of(arm) if t.steps and t.folder), key=lambda t: t.key)
    sample = trials[:: -(-len(trials) // TRACES_PER_ARM) or 1]
    splits = []
    for trace in filter(None, map(run.trace, sample)):
        main = TrialAudit(trace).main
        splits.append([split for split, sent in zip(main.splits, main.exchanges, strict=True) if sent.reply])
    steps = [[split for split in step if split] for step in zip_longest(*splits)]
    return [{segment: fmean(split[segment] for split in step) for segment in SEGMENTS} for step in steps]


def _stacked(
    plot: Plot, steps: Sequence[Mapping[Segment, float]], legend: Sequence[tuple[Segment, str]]
) -> Plot:
    floor: list[Point] = [(number, 0.0) for number in range(1, len(steps) + 1)]
    for segment, classes in legend:
        top = [(x, y + step[segment]) for (x, y), step in zip(floor, steps, strict=True)]
        plot.add("area", [*top, *reversed(floor)], classes, segment.replace("_", " "))
        floor = top
    return plot


def _integer(value: float) -> str:
    return f"{value:.0f}"
