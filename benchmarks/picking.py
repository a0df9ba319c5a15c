"""How many significant verdicts the tasks of `tasks pick` keep, on systems that they were not picked from.

python benchmarks/picking.py HISTORY LATER REPEATS

Each is a run that `scaffoldbench import` made. HISTORY has arms whose names begin with a date, LATER has
later arms at the same tasks, with costs, and REPEATS has several attempts at each task.
"""

import argparse
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np

from scaffoldbench.analysis.estimators import ALPHA, Floats
from scaffoldbench.analysis.history import History
from scaffoldbench.analysis.pick import BANDWIDTH, pick
from scaffoldbench.analysis.significance import mcnemar_p, sign_flip_p
from scaffoldbench.formatting import UNDEFINED, percent
from scaffoldbench.record.folder import Run
from scaffoldbench.report.table import Table, print_tables

DATES = (
    *(("20241031", "20250301"), ("20241231", "20250501"), ("20250228", "20250701")),
    *(("20250430", "20250901"), ("20250531", "20251001"), ("20250630", "20251001")),
)
"""The last day of the arms that tasks are picked from, and of those that they are judged on."""
NEAR = 0.12
"""Judged arms are at most this far below the best earlier one, since that is what tasks are picked for."""
SPLITS = 20
NULL_PAIRS = 20_000

Method = Callable[[History, int], Sequence[str]]


@dataclass(frozen=True)
class Outcome:
    """What a subset of the tasks finds among some systems. Each figure is a share."""

    kept: float
    """Of the pairs that all the tasks separate, those that the subset separates the same way."""
    reversed: float
    new: float
    """Of the other pairs, those that the subset separates."""
    spend: float
    gap: float
    """The subset's difference in those pairs, as a multiple of the whole suite's."""
    false: float
    """Of simulated pairs of equal systems, those that the subset separates."""


class Judge:
    """Tests every pair of some systems, as `compare` tests one. A trial with no verdict is a failure."""

    def __init__(self, systems: History) -> None:
        self.systems = systems
        self._random = np.random.default_rng(list(map(int, systems.solved.sum(1))))
        self.gains = np.array([one - other for one, other in combinations(systems.rates, 2)])
        self.verdicts = self._verdicts(self.gains)

    def __call__(self, ids: Sequence[str], null_pairs: int) -> Outcome:
        columns = np.isin(self.systems.tasks, ids)
        gains, spend, separated = self.gains[:, columns], self.systems.spend, self.verdicts != 0
        found = self._verdicts(gains)
        # Swapping a real pair's results at random tasks gives equal systems that disagree as real ones do.
        random = self._random
        null = random.choice(gains, null_pairs) * random.choice([-1, 1], (null_pairs, gains.shape[1]))
        return Outcome(
            kept=(found == self.verdicts)[separated].mean(),
            reversed=(found == -self.verdicts)[separated].mean(),
            new=(found != 0)[~separated].mean(),
            spend=spend[:, columns].sum() / spend.sum() if spend.any() else np.nan,
            gap=(gains.mean(1) @ self.verdicts) / (self.gains.mean(1) @ self.verdicts),
            false=(self._verdicts(null) != 0).mean(),
        )

    def _verdicts(self, gains: Floats) -> Floats:
        test = mcnemar_p if self.systems.attempts.max() == 1 else sign_flip_p
        verdicts: Floats = np.sign(gains.sum(1)) * (test(gains) <= ALPHA)
        return verdicts


def only(history: History, rows: Iterable[int]) -> History:
    kept = list(rows)
    arrays = {name: getattr(history, name)[kept] for name in ("attempts", "solved", "spend")}
    return replace(history, systems=[history.systems[row] for row in kept], **arrays)


def picked(history: History, size: int, bandwidth: float = BANDWIDTH) -> Sequence[str]:
    return pick(history, size, bandwidth=bandwidth).ids


def picked_for_the_middle(history: History, size: int) -> Sequence[str]:
    return pick(history, size, solve_rate=float(np.median(history.rates.mean(1)))).ids


def nearest_half(history: History, size: int) -> Sequence[str]:
    """The tasks that nearest to half of the best quarter of the systems pass."""
    best = np.argsort(-history.rates.mean(1), kind="stable")[: max(2, len(history.systems) // 4)]
    order = np.argsort(abs(history.rates[best].mean(0) - 0.5).round(9), kind="stable")
    return [history.tasks[index] for index in order[:size]]


def methods() -> dict[str, Method]:
    random = np.random.default_rng(0)
    return {
        "tasks pick": picked,
        "nearest 50% among the best quarter": nearest_half,
        "at random": lambda history, size: random.choice(history.tasks, size, replace=False).tolist(),
    }


def by_date(history: History, most: int | None = None) -> list[tuple[History, Judge]]:
    """With `most`, only that many of the earlier systems are known, in five draws."""
    dates, scores = np.array([name[:8] for name in history.systems]), history.rates.mean(1)
    random, splits = np.random.default_rng(0), []
    for last, end in DATES:
        earlier = np.flatnonzero(dates <= last)
        is_later = (dates > last) & (dates <= end) & (scores >= scores[earlier].max() - NEAR)
        judge = Judge(only(history, np.flatnonzero(is_later)))
        draws = [random.choice(earlier, most, replace=False) for _ in range(5)] if most else [earlier]
        splits += [(only(history, rows), judge) for rows in draws]
    return splits


def by_system(history: History, judged: float = 1.0) -> list[tuple[History, Judge]]:
    """Random halves. Only the share `judged` of the second half is judged, the strongest first."""
    random, splits = np.random.default_rng(0), []
    for _ in range(SPLITS):
        first, second = np.array_split(random.permutation(len(history.systems)), 2)
        strongest = sorted(second, key=lambda row: -history.rates[row].mean())[: round(judged * len(second))]
        splits.append((only(history, first), Judge(only(history, strongest))))
    return splits


def table(title: str, splits: Sequence[tuple[History, Judge]], ways: dict[str, Method]) -> Table:
    size, rows = len(splits[0][0].tasks) // 4, []
    for name, method in ways.items():
        outcomes = [astuple(judge(method(known, size), NULL_PAIRS // len(splits))) for known, judge in splits]
        mean = Outcome(*np.mean(outcomes, axis=0))
        spend = UNDEFINED if np.isnan(mean.spend) else percent(mean.spend, 2)
        shares = map(percent, (mean.reversed, mean.new, mean.false))
        rows.append([name, percent(mean.kept), spend, f"{mean.gap:.1f}", *shares])
    separated = np.mean([np.count_nonzero(judge.verdicts) for _, judge in splits])
    pairs = np.mean([len(judge.verdicts) for _, judge in splits])
    columns = ["", "verdicts kept", "spend", "gap, times", "reversed", "new findings", "false findings"]
    note = f"All the tasks separate {separated:.0f} of {pairs:.0f} pairs, on average."
    return Table(f"{title}: {size} tasks", columns, rows, [note])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("history", "later", "repeats"):
        parser.add_argument(name, type=Path)
    history, later, repeats = (History.of([Run.load(path)]) for path in vars(parser.parse_args()).values())
    widths: dict[str, Method] = {f"  bandwidth {b}": partial(picked, bandwidth=b) for b in (0.5, 1, 100)}
    middle: dict[str, Method] = {"tasks pick --strength MEDIAN": picked_for_the_middle}
    print_tables(
        [
            table("HISTORY, split by date", by_date(history), methods() | widths),
            table("The same, from 8 earlier systems", by_date(history, 8), methods() | widths),
            table("Picked from HISTORY, judged on LATER", [(history, Judge(later))] * SPLITS, methods()),
            table("LATER, split by system", by_system(later), methods()),
            table("REPEATS, split by system", by_system(repeats), methods() | middle),
            table("The same, judged on the stronger half", by_system(repeats, 0.5), methods()),
        ]
    )


if __name__ == "__main__":
    main()
