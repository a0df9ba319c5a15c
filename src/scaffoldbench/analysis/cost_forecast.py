"""Predicts the cost of a planned run from earlier runs."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from scaffoldbench.errors import InputError
from scaffoldbench.record.folder import MANIFEST, Run
from scaffoldbench.record.manifest import ArmInfo, Manifest

RUNS_CONSULTED = 20

_SIMILARITY_LEVELS: dict[str, Callable[[ArmInfo], object]] = {
    "this arm": lambda arm: arm.id,
    "other versions of this arm": lambda arm: arm.names,
    "other arms with this model": lambda arm: arm.model,
}


@dataclass(frozen=True)
class Forecast:
    """An arm's predicted cost per trial (`None` if unknown), and what the prediction is based on."""

    cost_per_trial_usd: float | None
    basis: str


def earlier_runs(results: Path) -> list[Run]:
    """Load the newest runs in a folder, skipping any that cannot be read."""
    runs = []
    manifests = sorted(results.glob(f"*/{MANIFEST}"), key=lambda path: path.stat().st_mtime)
    for manifest in manifests[-RUNS_CONSULTED:]:
        with suppress(InputError):
            runs.append(Run.load(manifest.parent))
    return runs


def forecast(planned: Manifest, arm: ArmInfo, earlier: Sequence[Run]) -> Forecast:
    """Predict from the most similar arms that have run. A task that none of them ran gets their mean cost."""
    if not arm.measures_model:
        return Forecast(0.0, "a built-in model is free")
    for level, key in _SIMILARITY_LEVELS.items():
        costs: dict[str, list[float]] = defaultdict(list)
        for run in earlier:
            similar = {other.id for other in run.manifest.arms if key(other) == key(arm)}
            for trial in run.trials:
                if trial.arm_id in similar and trial.status == "graded" and trial.cost_usd is not None:
                    costs[trial.task_id].append(trial.cost_usd)
        if costs:
            means = {task: fmean(values) for task, values in costs.items()}
            typical = fmean(means.values())
            seen = sum(task.id in means for task in planned.tasks)
            basis = f"{level}; {seen:,} of {len(planned.tasks):,} tasks ran before"
            return Forecast(fmean(means.get(task.id, typical) for task in planned.tasks), basis)
    return Forecast(None, "no earlier run of this model")
