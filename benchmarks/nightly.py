"""How often the confirmed gate and the trend test alarm, on simulated nights and on real repeated trials.

python -m benchmarks.nightly [--repeats terminal_bench_2_repeats.csv.gz] [--replications N] prints the tables
in docs/measurements.md. It is seeded, and measures no model.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator

from benchmarks.simulations import BATCH, MIXES, simulated_run
from scaffoldbench.analysis.checks import Flags, final_checks, matching
from scaffoldbench.analysis.confirmation_checks import (
    CONTROL_NIGHTS,
    LUCK,
    baseline_checks,
    control_checks,
    screening_checks,
    suspect_tasks,
)
from scaffoldbench.analysis.decline import DECLINE_ALPHA, WINDOWS, decline_p, window_sizes
from scaffoldbench.analysis.estimators import ALPHA, Floats, Ints
from scaffoldbench.analysis.pairing import Paired, Side, Spend
from scaffoldbench.analysis.settings import GateRules
from scaffoldbench.report.markdown import to_markdown
from scaffoldbench.report.table import Table

Chances = Callable[[Generator, int], Floats]
"""Gives each task's chance of being solved, for each of so many replications."""

STRICT = GateRules(cost_tolerance=0)
"""With the cost at the very edge of its tolerance, which is the worst case for false alarms."""


class Luck(NamedTuple):
    """The baseline is one of the `best` highest scoring runs among so many."""

    best: int
    among: int


class Control(NamedTuple):
    nights: int = 0
    rerun: bool = False
    count_warnings: bool = False
    """With no control, a night that would fail at the full significance level passes with a warning."""


NO_LUCK, TOP_DECILE, BEST_OF_10 = Luck(1, 1), Luck(10, 100), Luck(1, 10)
CONTROLS: dict[str, Control | None] = {
    "no reruns": None,
    "no control": Control(),
    "no control, with its warnings": Control(count_warnings=True),
    "1 night": Control(1),
    "3 nights": Control(3),
    "10 nights": Control(10),
    "baseline's arm": Control(rerun=True),
}


class Outcome(NamedTuple):
    """Shares of the nights, and the mean number of reruns as a multiple of a night's trials."""

    failed: float
    suspect: float
    reruns: float


@dataclass(frozen=True)
class Nights:
    """One arm's nights, each with a baseline of one run."""

    chances: Chances
    k: int
    control: Control | None
    replications: int

    def outcome(
        self, luck: Luck = NO_LUCK, drop: float = 0, *, cost_rise: float = 0, arms: int = 1
    ) -> Outcome:
        """With a drop, every task loses the same share of its chance. Any of the arms can fail a night."""
        random, rules = np.random.default_rng(self.k), GateRules() if drop or cost_rise else STRICT
        batches = [
            self._batch(random, rules, luck, drop, cost_rise, ALPHA / arms)
            for _ in range(-(-self.replications // BATCH) * arms)
        ]
        failed, reruns = (np.concatenate(each) for each in zip(*batches, strict=True))
        return Outcome(failed.reshape(arms, -1).any(axis=0).mean(), (reruns > 0).mean(), reruns.mean())

    def _batch(
        self, random: Generator, rules: GateRules, luck: Luck, drop: float, cost_rise: float, alpha: float
    ) -> tuple[Flags, Floats]:
        chances = self.chances(random, BATCH)
        prices, attempts = random.lognormal(0, 0.6, chances.shape), rules.rerun_attempts(self.k)

        def before(attempts: int) -> Side:
            return simulated_run(random, chances, prices, attempts)

        def now(attempts: int) -> Side:
            lower = chances * (1 - drop / chances.mean())
            return simulated_run(random, lower, prices * (1 + cost_rise), attempts)

        night = Paired(replace(before(self.k), solved=_lucky(random, chances, self.k, luck)), now(self.k))
        if self.control is None:
            return _any([test.alarm for test in final_checks(night, rules, alpha)]), np.zeros(BATCH)
        earlier = before(self.k * self.control.nights) if self.control.nights else None
        control = before(attempts) if self.control.rerun else earlier
        alpha /= LUCK if self.control.count_warnings else 1
        failed, share = confirmed(night, earlier, control, now(attempts), rules, alpha)
        return failed, share * attempts / self.k * (1 + self.control.rerun)


def confirmed(
    night: Paired, earlier: Side | None, control: Side | None, reruns: Side, rules: GateRules, alpha: float
) -> tuple[Flags, Floats]:
    """Whether each night fails, and the share of its tasks that run again."""
    screening = screening_checks(night, _pooled(night.baseline, earlier), rules)
    chosen = suspect_tasks(night, screening) if control else np.ones_like(reruns.solved, dtype=bool)

    def of_chosen(side: Side) -> Side:
        # A task that both sides always fail adds nothing to a permutation test, like one that is left out.
        return replace(side, solved=side.solved * chosen)

    together = _pooled(night.candidate, of_chosen(reruns))
    deciding = [baseline_checks(night, together, rules, alpha, has_control=control is not None)]
    if control:
        deciding.append(control_checks(Paired(of_chosen(control), of_chosen(reruns)), rules, alpha, night.k))
    alarms = [
        first.alarm & second.alarm
        for first, tests in product(screening, deciding)
        if (second := matching(tests, first.metric))
    ]
    return _any(alarms), chosen.mean(axis=-1) * _any([test.alarm for test in screening])


def from_mix(mix: str, tasks: int) -> Chances:
    return lambda random, replications: random.beta(*MIXES[mix], (replications, tasks))


def month_of_nights(chances: Chances, months: int, nights: int = 30) -> float:
    """The false alarm rate at k=1 against a top-decile baseline, as nights that pass join the control."""
    random, failures = np.random.default_rng(0), 0
    for each in chances(random, months):
        baseline = _side(_lucky(random, each[None], 1, TOP_DECILE)[0], 1)
        earlier: Side | None = None
        for _ in range(nights):
            tonight, reruns = (_side(random.binomial(n, each), n) for n in (1, STRICT.rerun_attempts(1)))
            failed, _ = confirmed(Paired(baseline, tonight), earlier, earlier, reruns, STRICT, ALPHA)
            failures += int(failed)
            if not failed and (not earlier or earlier.attempts[0] < CONTROL_NIGHTS):
                earlier = _pooled(tonight, earlier)
    return failures / months / nights


def real_systems(path: Path) -> list[tuple[Ints, Ints]]:
    """For each system, the trials and the passes of each task that it tried five times or more."""
    rows = pd.read_csv(path).query("trials >= 5")
    systems = (group for _, group in rows.groupby("system") if len(group) >= 20)
    return [(group["trials"].to_numpy(), group["passed"].to_numpy()) for group in systems]


def dealt_false_alarms(trials: Ints, passed: Ints, luck: Luck, deals: int) -> dict[str, float]:
    """Deal five real trials of each task, none twice: to the baseline, the night, and the rest as needed."""
    random = np.random.default_rng(0)
    firsts = _lucky(random, np.tile(passed / trials, (deals, 1)), 1, luck)
    hands, left = [firsts], passed - firsts
    for dealt in range(1, 5):
        hands.append(random.binomial(1, left / (trials - dealt)))
        left = left - hands[-1]
    night = Paired(_side(hands[0], 1), _side(hands[1], 1))
    control, two, three = _side(hands[2], 1), _side(sum(hands[3:], 0), 2), _side(sum(hands[2:], 0), 3)
    return {
        "no reruns": next(final_checks(night, STRICT, ALPHA)).alarm.mean(),
        "no control": confirmed(night, None, None, three, STRICT, ALPHA)[0].mean(),
        "1 night": confirmed(night, control, control, two, STRICT, ALPHA)[0].mean(),
    }


def warnings_by_night(chances: Chances, k: int, histories: int, nights: int, loss: float = 0) -> Flags:
    """Whether each night after 40 flat ones warns of a decline, if each of them loses `loss`."""
    random, flat = np.random.default_rng(0), 40
    each = chances(random, histories)
    kept = np.maximum(0, 1 - loss * np.maximum(0, np.arange(flat + nights) - flat + 1) / each.mean())
    rates = np.stack([random.binomial(k, each * share).mean(axis=-1) / k for share in kept], axis=-1)
    level = DECLINE_ALPHA / len(WINDOWS)
    by_night = [
        _any([decline_p(rates[:, end - size : end]) <= level for size in window_sizes(end)])
        for end in range(flat + 1, flat + nights + 1)
    ]
    return np.stack(by_night, axis=-1)


def _lucky(random: Generator, chances: Floats, k: int, luck: Luck) -> Ints:
    runs = random.binomial(k, chances, (luck.among, *chances.shape))
    ranked = np.argsort(-runs.sum(axis=-1), axis=0, kind="stable")
    which = np.arange(len(chances))
    solved: Ints = runs[ranked[random.integers(luck.best, size=len(chances)), which], which]
    return solved


def _side(solved: Ints | int, attempts: int) -> Side:
    return Side(np.full(np.shape(solved)[-1], attempts), np.asarray(solved))


def _pooled(one: Side, other: Side | None) -> Side:
    if other is None:
        return one
    attempts = one.attempts + other.attempts
    spend = {
        key: Spend(*np.average([ours, other.spend[key]], 0, [one.attempts[0], other.attempts[0]]))
        for key, ours in one.spend.items()
    }
    return Side(attempts, one.solved + other.solved, spend)


def _any(flags: Sequence[Flags]) -> Flags:
    return np.asarray(np.any(flags, axis=0))


def _span(values: Sequence[float], scale: float = 100, digits: int = 1) -> str:
    return "-".join(dict.fromkeys(f"{value * scale:.{digits}f}" for value in (min(values), max(values))))


def _simulated_tables(replications: int) -> Iterator[Table]:
    alarms, catches = [], []
    cells = [(50, 1, name, replications) for name in CONTROLS]
    cells += [
        (20, 3, name, replications // 2) for name in ("no reruns", "no control", "3 nights", "baseline's arm")
    ]
    for tasks, k, name, size in cells:
        mixes = [Nights(from_mix(mix, tasks), k, CONTROLS[name], size) for mix in MIXES]
        quiet = [[each.outcome(luck) for each in mixes] for luck in (NO_LUCK, TOP_DECILE, BEST_OF_10)]
        quiet.append([each.outcome(TOP_DECILE, arms=4) for each in mixes])
        bad = [[each.outcome(drop=drop) for each in mixes] for drop in (0.1, 0.2)]
        bad.append([each.outcome(cost_rise=0.5) for each in mixes])
        # The smallest drop stands for none, at the default tolerance of cost.
        usual = [each.outcome(drop=1e-12) for each in mixes]
        start = [str(tasks), str(k), name]
        alarms.append([*start, *(_span([o.failed for o in cell]) for cell in quiet)])
        costs = (_span([o.reruns for o in cell], 1) for cell in (usual, bad[0]))
        caught = (_span([o.failed for o in cell], digits=0) for cell in bad)
        catches.append([*start, *caught, _span([o.suspect for o in usual], digits=0), *costs])
    first = ["tasks", "k", "control"]
    yield Table(
        "False alarms, %", [*first, "any baseline", "top decile", "best of 10", "top decile, 4 arms"], alarms
    )
    columns = [
        "10 points",
        "20 points",
        "cost up 50%",
        "suspect, no change",
        "reruns, no change",
        "reruns, 10 points",
    ]
    yield Table("Regressions caught, %, and reruns as a multiple of the night", [*first, *columns], catches)
    months = [month_of_nights(from_mix(mix, 50), replications // 20) for mix in MIXES]
    yield Table("False alarms in 30 nights against a top-decile baseline, %", notes=[_span(months)])


def _real_tables(path: Path, replications: int) -> Iterator[Table]:
    systems, lucks = real_systems(path), (NO_LUCK, TOP_DECILE, BEST_OF_10)

    def summary(values: Sequence[float]) -> str:
        return f"{np.mean(values) * 100:.1f} ({max(values) * 100:.1f})"

    dealt = [[dealt_false_alarms(*system, luck, replications) for system in systems] for luck in lucks]
    rows = [
        ["dealt", name, *(summary([each[name] for each in cell]) for cell in dealt), ""]
        for name in dealt[0][0]
    ]
    rates = [passed / trials for trials, passed in systems]
    for name in "no reruns", "3 nights", "baseline's arm":
        nights = [Nights(_always(rate), 1, CONTROLS[name], replications // 2) for rate in rates]
        quiet = (summary([each.outcome(luck).failed for each in nights]) for luck in lucks)
        can_drop = (each for each, rate in zip(nights, rates, strict=True) if rate.mean() >= 0.2)
        caught = np.mean([each.outcome(drop=0.1).failed for each in can_drop])
        rows.append(["resampled", name, *quiet, f"{caught * 100:.0f}"])
    columns = ["trials", "control", "any baseline", "top decile", "best of 10", "10 points caught"]
    notes = [
        f"{len(systems)} systems, of which {sum(rate.mean() >= 0.2 for rate in rates)} solve 20% or more."
    ]
    yield Table("Real repeats: mean (and highest) over systems, %", columns, rows, notes)


def _always(rates: Floats) -> Chances:
    return lambda random, replications: np.tile(rates, (replications, 1))


def _decline_table(replications: int) -> Table:
    rows = []
    for tasks, k in (50, 1), (20, 3), (200, 1):
        mixes = [from_mix(mix, tasks) for mix in MIXES]
        falling = [warnings_by_night(each, k, replications // 2, 40, loss=0.01) for each in mixes]
        firsts = [np.where(each.any(axis=-1), each.argmax(axis=-1) + 1, np.inf) for each in falling]
        found = (_span([np.quantile(each, q, method="higher") for each in firsts], 1, 0) for q in (0.5, 0.95))
        flat = [warnings_by_night(each, k, replications // 4, 365) for each in mixes]
        false = (
            _span([each.mean() for each in flat], digits=2),
            _span([each.any(axis=-1).mean() for each in flat]),
        )
        rows.append([str(tasks), str(k), *found, *false])
    columns = [
        "tasks",
        "k",
        "nights until found, median",
        "95th percentile",
        "false warnings, % of nights",
        "% of years",
    ]
    return Table("A decline of one point a night", columns, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=Path, help="A CSV file of system, task, trials and passed.")
    parser.add_argument("--replications", type=int, default=2000)
    options = parser.parse_args()
    print(to_markdown([_decline_table(options.replications)]), flush=True)
    print(to_markdown(_simulated_tables(options.replications)), flush=True)
    if options.repeats:
        print(to_markdown(_real_tables(options.repeats, options.replications)))


if __name__ == "__main__":
    main()
