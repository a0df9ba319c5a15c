"""How often the intervals cover and the gate alarms, on seeded, simulated runs. It measures no model.

python -m benchmarks.simulations [--replications N] prints the tables in docs/measurements.md.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.random import Generator
from scipy.special import beta, ndtri

from scaffoldbench.analysis.checks import Flags, early_checks, final_checks
from scaffoldbench.analysis.estimators import (
    ALPHA,
    Floats,
    mean_confidence_interval,
    pass_at_k,
    pass_hat_k,
    ratio_difference_interval,
)
from scaffoldbench.analysis.pairing import Paired, Side, Spend
from scaffoldbench.analysis.sequential import EARLY_ALPHA, anytime_valid_p
from scaffoldbench.analysis.settings import GateRules
from scaffoldbench.analysis.significance import sign_flip_p
from scaffoldbench.formatting import percent
from scaffoldbench.report.markdown import to_markdown
from scaffoldbench.report.table import Table

Measure = Callable[["Cell"], dict[str, float]]

SIZES = list(product((20, 50, 500), (1, 3, 5)))
BATCH = 250

# Each task's chance of being solved is drawn from a Beta distribution with these parameters.
MIXES = {"split": (0.3, 0.2), "even": (1.0, 1.0), "easy": (4.0, 1.0), "hard": (1.0, 3.0)}


@dataclass(frozen=True)
class Cell:
    tasks: int
    k: int
    mix: str
    replications: int

    @property
    def rate(self) -> float:
        a, b = MIXES[self.mix]
        return a / (a + b)

    def pairs(self, *, drop: float = 0.0, pooled: int = 1, cost_rise: float = 0.0) -> Iterator[Paired]:
        """Batches of two runs on fresh tasks. The second loses the same share of every task's chance."""
        random = np.random.default_rng([self.tasks, self.k, list(MIXES).index(self.mix)])
        for done in range(0, self.replications, BATCH):
            shape = min(BATCH, self.replications - done), self.tasks
            chances, prices = random.beta(*MIXES[self.mix], shape), random.lognormal(0, 0.6, shape)
            yield Paired(
                simulated_run(random, chances, prices, self.k * pooled),
                simulated_run(random, chances * (1 - drop / self.rate), prices * (1 + cost_rise), self.k),
            )


def simulated_run(random: Generator, chances: Floats, prices: Floats, attempts: int) -> Side:
    shape = (attempts, *chances.shape)
    log_costs = np.log(prices) + random.normal(0, 0.5, shape)
    spend = Spend(np.exp(log_costs).mean(axis=0), log_costs.mean(axis=0))
    return Side(np.full(chances.shape[-1], attempts), random.binomial(attempts, chances), {"cost": spend})


def _share(flags: list[Flags]) -> float:
    return float(np.concatenate(flags).mean())


def _covers(interval: tuple[Floats, Floats], truth: float | np.floating) -> Flags:
    return (interval[0] <= truth) & (truth <= interval[1])


def rate_coverage(cell: Cell) -> dict[str, float]:
    a, b = MIXES[cell.mix]
    estimators = {
        "pass@1": (pass_at_k, 1, cell.rate),
        "pass@k": (pass_at_k, cell.k, 1 - beta(a, b + cell.k) / beta(a, b)),
        "Pass^k": (pass_hat_k, cell.k, beta(a + cell.k, b) / beta(a, b)),
    }
    solved = np.concatenate([pair.baseline.solved for pair in cell.pairs()])
    return {
        name: _share([_covers(mean_confidence_interval(estimator(cell.k, solved, k)), truth)])
        for name, (estimator, k, truth) in estimators.items()
    }


def change_coverage(cell: Cell, drop: float = 0.05) -> dict[str, float]:
    pairs = list(cell.pairs(drop=drop, cost_rise=-0.2))
    cost = np.exp((0.6**2 + 0.5**2) / 2)
    truth = 0.8 * cost / (cell.rate - drop) - cost / cell.rate
    per_solved = []
    for pair in pairs:
        old, new = pair.baseline, pair.candidate
        defined = old.solved.any(axis=-1) & new.solved.any(axis=-1)
        spent = old.spend["cost"].mean[defined], new.spend["cost"].mean[defined]
        per_solved.append(
            _covers(ratio_difference_interval(spent, (old.rates()[defined], new.rates()[defined])), truth)
        )
    costs = [(pair.baseline.spend["cost"].mean, pair.candidate.spend["cost"].mean) for pair in pairs]
    return {
        "change in pass@1": _share(
            [_covers(mean_confidence_interval(p.gains(), least=-1), -drop) for p in pairs]
        ),
        "in cost per solved": _share(per_solved),
        "in cost per trial": _share(
            [_covers(ratio_difference_interval(spent), -0.2 * cost) for spent in costs]
        ),
    }


def width_over_wilson(tasks: int) -> float:
    """At one attempt a task, for the outcome at which the ratio is largest."""
    outcomes = np.tri(tasks + 1, tasks, -1)
    low, high = mean_confidence_interval(outcomes)
    rate, z = outcomes.mean(axis=-1), ndtri(1 - ALPHA / 2)
    wilson = 2 * z * np.sqrt(rate * (1 - rate) / tasks + z**2 / (4 * tasks**2)) / (1 + z**2 / tasks)
    return float(((high - low) / wilson).max())


def false_findings(cell: Cell) -> float:
    """How often `compare` calls one of two equal arms better or worse."""
    return _share([sign_flip_p(pair.gains()) <= ALPHA for pair in cell.pairs()])


def alarm_rate(pairs: Iterator[Paired], rules: GateRules, *, early: bool = False) -> float:
    """How often any of the gate's checks fails."""
    alarms = []
    for pair in pairs:
        checks = list(final_checks(pair, rules, ALPHA - EARLY_ALPHA if early else ALPHA))
        if early:
            checks += early_checks(pair, rules, EARLY_ALPHA)
        alarms.append(np.any([check.alarm for check in checks], axis=0))
    return _share(alarms)


def false_alarms(cell: Cell) -> dict[str, float]:
    """With the cost at the very edge of its tolerance, which is the worst case."""
    strict = GateRules(cost_tolerance=0)
    # Pass^k falls further than the solve rate does, and would rightly fail.
    tolerated = [
        next(final_checks(pair, GateRules(tolerance=3), ALPHA)).alarm for pair in cell.pairs(drop=0.03)
    ]
    return {
        "no change": alarm_rate(cell.pairs(), strict),
        "with early stopping": alarm_rate(cell.pairs(), strict, early=True),
        "baseline of 3 runs": alarm_rate(cell.pairs(pooled=3), strict),
        "solve rate down by its tolerance of 3": _share(tolerated),
    }


def catches(cell: Cell) -> dict[str, float]:
    rules = GateRules()
    return {
        **{f"{drop * 100:.0f} points": alarm_rate(cell.pairs(drop=drop), rules) for drop in (0.05, 0.1, 0.2)},
        "10, with early stopping": alarm_rate(cell.pairs(drop=0.1), rules, early=True),
        "cost up 50%": alarm_rate(cell.pairs(cost_rise=0.5), rules),
    }


def trials_saved(cell: Cell) -> dict[str, float]:
    """The mean share of the tasks that early stopping leaves unrun."""
    saved = {}
    for drop in (0.05, 0.1, 0.2):
        decided = np.concatenate(
            [anytime_valid_p(-pair.gains()) <= EARLY_ALPHA for pair in cell.pairs(drop=drop)]
        )
        saved[f"{drop * 100:.0f} points"] = float(decided[:, :-1].sum(axis=-1).mean() / cell.tasks)
    return saved


def _table(title: str, measure: Measure, replications: int) -> Table:
    """Each figure is the range over the mixes of difficulty."""
    rows, figures = [], []
    for tasks, k in SIZES:
        by_mix = [measure(Cell(tasks, k, mix, replications)) for mix in MIXES]
        values = np.array([list(found.values()) for found in by_mix]) * 100
        rows.append([str(tasks), str(k), *(f"{column.min():.1f}-{column.max():.1f}" for column in values.T)])
        figures.append(values / 100)
    cells = np.array(figures)
    overall = f"mean {percent(cells.mean())}, least {percent(cells.min())}, most {percent(cells.max())}"
    return Table(title, ["tasks", "k", *by_mix[0]], rows, [f"Over all cells: {overall}."])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=2000)
    replications = parser.parse_args().replications
    widths = [f"{tasks} tasks: {width_over_wilson(tasks):.3f}" for tasks in (20, 50, 500)]
    print(to_markdown([Table("Greatest width at k=1, as a multiple of Wilson's", notes=widths)]))
    measures: dict[str, Measure] = {
        "Coverage of rates, %": rate_coverage,
        "Coverage of changes, %": change_coverage,
        "False findings of compare, %": lambda cell: {"two equal arms": false_findings(cell)},
        "False alarms of the gate, %": false_alarms,
        "Regressions caught by the gate, %": catches,
        "Trials saved by early stopping, %": trials_saved,
    }
    for title, measure in measures.items():
        print(to_markdown([_table(title, measure, replications)]), flush=True)


if __name__ == "__main__":
    main()
