"""Builds the charts of a run's experiment over its nightly runs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

from scaffoldbench.analysis.nightly_history import ArmNight, Night, declines, history_of
from scaffoldbench.analysis.stored_gate import stored_gate
from scaffoldbench.formatting import dollars, some
from scaffoldbench.record.folder import Run
from scaffoldbench.record.model_names import without_price
from scaffoldbench.report.figures import rate_with_interval
from scaffoldbench.report.gate_text import decline_warning
from scaffoldbench.report.pages.charts import colour
from scaffoldbench.report.pages.plot_geometry import RATE, Axis, Plot
from scaffoldbench.report.table import harness_check_note

NIGHTS = 90

_CHANGES_LISTED = 5
_MOST_NIGHTS_WITH_INTERVALS = 40


@dataclass(frozen=True)
class Nights:
    """The charts of the history, and the notes that explain their marks."""

    plots: list[Plot]
    notes: list[str]


class Reading(NamedTuple):
    """One arm's value on one night."""

    value: float
    text: str
    interval: Sequence[float]


Measure = Callable[[ArmNight], Reading | None]


@dataclass(frozen=True)
class _Change:
    """What differs between a night and the one before it."""

    night: int
    what: str
    is_model: bool


def nights_of(run: Run) -> Nights | None:
    """The most recent nights of the run's experiment, if it has a history."""
    history = history_of(run)
    if not (nights := history[-NIGHTS:]):
        return None
    # The run's own arms come first, so that they keep the colours that they have on its page.
    own = {arm.label: without_price(arm.model) for arm in run.manifest.arms}
    labels = list(dict.fromkeys([*own, *(arm.arm for night in nights for arm in night.arms)]))
    changes = list(_changes(nights))
    x = Axis.of("night", -0.5, len(nights) - 0.5, lambda number: f"{nights[round(number)].at:%b %d}", 1)
    measures: list[tuple[Plot, Measure]] = [(Plot("pass@1 by night", x, RATE), _rate)]
    if highest := max((arm.cost_per_trial_usd or 0 for night in nights for arm in night.arms), default=0):
        guessed = any(arm.cache_rate_guessed for night in nights for arm in night.arms)
        title = "cost of a trial by night" + " (guessed cache rate)" * guessed
        measures.append((Plot(title, x, Axis.of("", 0, highest * 1.1, _tick_dollars)), _cost))
    for plot, measure in measures:
        _draw_marks(plot, nights, changes)
        for index, label in enumerate(labels):
            _draw_arm(plot, nights, label, own.get(label), colour(index), measure)
    legend, changed = (" ".join(part) for part in (_legend(nights, own), _change_notes(nights, changes)))
    notes = [*_decline_notes(run, history), *filter(None, (legend, changed))]
    return Nights([plot for plot, _ in measures], notes)


def _rate(arm: ArmNight) -> Reading | None:
    rate = arm.pass_at_1
    return Reading(rate.value, rate_with_interval(rate), rate.ci or ()) if rate else None


def _cost(arm: ArmNight) -> Reading | None:
    cost = arm.cost_per_trial_usd
    return None if cost is None else Reading(cost, dollars(cost), ())


def _tick_dollars(amount: float) -> str:
    return f"${amount:,.2f}" if round(amount, 2) == round(amount, 6) else f"${amount:.2g}"


def _draw_marks(plot: Plot, nights: Sequence[Night], changes: Sequence[_Change]) -> None:
    top = plot.y.high
    for number, night in enumerate(nights):
        if night.status == "regressed":
            left, right = number - 0.5, number + 0.5
            corners = [(left, 0), (left, top), (right, top), (right, 0)]
            plot.add("area", corners, "regressed", f"{night.run} regressed")
    for change in changes:
        edge, classes = change.night - 0.5, "change " + ("model" if change.is_model else "scaffold")
        plot.add("line", [(edge, 0), (edge, top)], classes)
        plot.add("dot", [(edge, top)], classes, f"{nights[change.night].at:%Y-%m-%d}: {change.what}")


def _draw_arm(
    plot: Plot, nights: Sequence[Night], label: str, own_model: str | None, classes: str, measure: Measure
) -> None:
    """A line for each stretch of nights with one model. It is dashed unless the model is the run's own."""
    seen = [
        (without_price(arm.model), number, reading)
        for number, night in enumerate(nights)
        for arm in night.arms
        if arm.arm == label and (reading := measure(arm))
    ]
    is_crowded = len(nights) > _MOST_NIGHTS_WITH_INTERVALS
    for model, group in groupby(seen, key=lambda each: each[0]):
        stretch = [(number, reading) for _, number, reading in group]
        style = classes + " dashed" * (model != own_model) + " crowded" * is_crowded
        plot.add("line", [(number, reading.value) for number, reading in stretch], style)
        for number, reading in stretch:
            if not is_crowded:
                plot.add("line", [(number, end) for end in reading.interval], f"{classes} whisker")
            tooltip = f"{label}, {model}, {nights[number].at:%Y-%m-%d}: {reading.text}"
            plot.add("dot", [(number, reading.value)], style, tooltip)


def _changes(nights: Sequence[Night]) -> Iterator[_Change]:
    for number, (before, after) in enumerate(pairwise(nights), 1):
        old, new = (sorted({without_price(arm.model) for arm in night.arms}) for night in (before, after))
        if old != new:
            yield _Change(number, f"the model changed from {some(old)} to {some(new)}", is_model=True)
        earlier = {arm.arm: arm for arm in before.arms}
        if changed := [arm.arm for arm in after.arms if _scaffold_changed(earlier.get(arm.arm), arm)]:
            yield _Change(number, f"the scaffold changed in {some(changed)}", is_model=False)
        elif old == new and (added := [arm.arm for arm in after.arms if arm.arm not in earlier]):
            yield _Change(number, f"the first night of {some(added)}", is_model=False)


def _scaffold_changed(before: ArmNight | None, after: ArmNight) -> bool:
    """A new option in a release changes the scaffold's hash, and not the behaviour's."""
    if not (before and before.scaffold_hash and after.scaffold_hash):
        return False
    return before.scaffold_hash != after.scaffold_hash and before.behaviour_hash != after.behaviour_hash


def _decline_notes(run: Run, history: Sequence[Night]) -> Iterator[str]:
    """As of the latest night, less what the run's own gate says already."""
    gate = stored_gate(run.path)
    for decline in declines(history, history[-1].at, gate.rules.tolerance if gate else 0):
        if not gate or decline not in gate.declines:
            yield decline_warning(decline)


def _legend(nights: Sequence[Night], own: dict[str, str]) -> Iterator[str]:
    if any(night.status == "regressed" for night in nights):
        yield "The gate failed on the nights shaded red."
    others = [a for night in nights for a in night.arms if own.get(a.arm) != without_price(a.model)]
    if others:
        names = dict.fromkeys(f"{arm.arm} with {without_price(arm.model)}" for arm in others)
        yield f"Hollow dots are another model or arm than this run's: {some(list(names), 5)}."
        yield from harness_check_note([arm.model for arm in others if not arm.measures_model])


def _change_notes(nights: Sequence[Night], changes: Sequence[_Change]) -> Iterator[str]:
    if changes:
        notes = list(dict.fromkeys(f"{nights[change.night].at:%b %d}: {change.what}." for change in changes))
        latest = notes[-_CHANGES_LISTED:]
        which = f" The last {len(latest)}:" if len(latest) < len(notes) else ""
        yield f"A solid vertical line marks a change of model, and a dotted one of scaffold.{which}"
        yield from latest
