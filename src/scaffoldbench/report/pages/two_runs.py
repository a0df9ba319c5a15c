"""The page that compares two runs: the paired tests, the tasks that flipped, and what changed."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from scaffoldbench.analysis.baseline import Results
from scaffoldbench.analysis.compare import Comparison, Comparisons, compare
from scaffoldbench.analysis.pairing import Flip, counterparts
from scaffoldbench.analysis.stored_gate import stored_gate
from scaffoldbench.analysis.summary import graded
from scaffoldbench.errors import InputError
from scaffoldbench.record.differences import differences
from scaffoldbench.record.manifest import ArmInfo
from scaffoldbench.record.trial import Trial
from scaffoldbench.report.compare import comparison_tables
from scaffoldbench.report.pages.arm_diff import Change, arm_changes, settings_of
from scaffoldbench.report.pages.catalogue import Catalogue, LoadedRun, NotFound, Query
from scaffoldbench.report.pages.render import render_template
from scaffoldbench.report.table import Table

_SIDES = ("baseline", "candidate")


@dataclass(frozen=True)
class FlippedTask:
    """A task whose solve rate differs, with its trials on both sides."""

    task_id: str
    trials: Sequence[Sequence[Trial]]
    shown: tuple[Trial, Trial]
    """A pass of the side that did better and a failure of the other, the baseline's first."""


@dataclass(frozen=True)
class ArmPair:
    """An arm of each run."""

    arms: tuple[ArmInfo, ArmInfo]
    changes: dict[str, list[Change]]
    comparison: Comparison | None = None
    """`None` if no task has a verdict in both."""
    table: Table | None = None
    lost: Sequence[FlippedTask] = ()
    gained: Sequence[FlippedTask] = ()
    other_differences: Sequence[str] = ()


def two_runs_page(catalogue: Catalogue, query: Query) -> bytes:
    runs = [catalogue.load(query.get(side)) for side in _SIDES]
    arms = [loaded.run.manifest.arms for loaded in runs]
    positions = _positions(runs, [query.get(f"{side}_arm") for side in _SIDES])
    result, problem = None, ""
    if positions:
        results = [Results.of(loaded.run) for loaded in runs]
        paired = [
            each.model_copy(update={"arms": tuple(each.arms[pair[side]] for pair in positions)})
            for side, each in enumerate(results)
        ]
        margin = _margin(query.get("margin", ""))
        try:
            result = compare(paired[0], paired[1], margin=margin)
        except InputError as error:  # no task in common
            problem = str(error)
    tables = comparison_tables(_brief(result)) if result else []
    compared = list(zip(result.comparisons, tables, strict=False)) if result else []
    return render_template(
        "two_runs.html",
        runs=runs,
        names=[run.folder for run in catalogue.listed() if not run.error],
        query=query,
        problem=problem,
        gate=stored_gate(runs[1].stored.path),
        pairs=[_pair(runs, (arms[0][old], arms[1][new]), compared) for old, new in positions],
        caveats=[note for table in tables[len(compared) :] for note in table.notes],
        unpaired=[
            [arm.label for index, arm in enumerate(each) if index not in {pair[side] for pair in positions}]
            for side, each in enumerate(arms)
        ],
    )


def _positions(runs: Sequence[LoadedRun], picked: Sequence[str | None]) -> list[tuple[int, int]]:
    """Of the arms that the user picked, or else of those that pair by their names."""
    arms = [loaded.run.manifest.arms for loaded in runs]
    old, new = map(_position, arms, picked)
    if any(picked) and old is not None and new is not None:
        return [(old, new)]
    by_name = [] if runs[0].name == runs[1].name else counterparts(arms[0], arms[1])
    return [pair for pair in by_name if old in (None, pair[0]) and new in (None, pair[1])]


def _position(arms: Sequence[ArmInfo], picked: str | None) -> int | None:
    """A run's only arm needs no picking."""
    ids = [arm.id for arm in arms]
    if not picked:
        return 0 if len(ids) == 1 else None
    if picked not in ids:
        raise NotFound("This run has no such arm.")
    return ids.index(picked)


def _margin(text: str) -> float | None:
    if not text.strip():
        return None
    with suppress(ValueError):
        if 0 <= float(text) < 100:
            return float(text)
    raise InputError("The margin must be a number of points, from 0 to below 100.")


def _brief(result: Comparisons) -> Comparisons:
    """Without what the page shows in full, so that the tables' notes do not repeat it."""
    shown: dict[str, list[object]] = {"gained": [], "lost": [], "differences": []}
    comparisons = [comparison.model_copy(update=shown) for comparison in result.comparisons]
    return result.model_copy(update={"comparisons": comparisons, "arms_left_out": []})


def _pair(
    runs: Sequence[LoadedRun], arms: tuple[ArmInfo, ArmInfo], compared: Sequence[tuple[Comparison, Table]]
) -> ArmPair:
    changes, labels = arm_changes(*arms), (arms[0].label, arms[1].label)
    by_labels = {(each.baseline, each.candidate): (each, table) for each, table in compared}
    if labels not in by_labels:
        return ArmPair(arms, changes)
    comparison, table = by_labels[labels]
    in_diff = set(differences(*map(settings_of, arms)).values())
    by_task = [_by_task(loaded, arm) for loaded, arm in zip(runs, arms, strict=True)]
    return ArmPair(
        arms,
        changes,
        comparison,
        Table("", table.columns, table.rows, [note for note in table.notes if note != comparison.conclusion]),
        lost=[_flipped(flip, by_task, gained=False) for flip in comparison.lost],
        gained=[_flipped(flip, by_task, gained=True) for flip in comparison.gained],
        other_differences=[line for line in comparison.differences if line not in in_diff],
    )


def _by_task(loaded: LoadedRun, arm: ArmInfo) -> dict[str, list[Trial]]:
    trials = defaultdict(list)
    for trial in sorted(loaded.run.trials_of(arm), key=lambda trial: trial.attempt):
        trials[trial.task_id].append(trial)
    return trials


def _flipped(flip: Flip, by_task: Sequence[dict[str, list[Trial]]], *, gained: bool) -> FlippedTask:
    old, new = (side[flip.task_id] for side in by_task)
    was = next(trial for trial in graded(old) if trial.resolved != gained)
    now = next(trial for trial in graded(new) if trial.resolved == gained)
    return FlippedTask(flip.task_id, (old, new), (was, now))
