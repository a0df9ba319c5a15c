"""What the `baseline` command prints, and finding the nights that a baseline should not have."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean

from scaffoldbench.analysis.baseline import Results
from scaffoldbench.analysis.chosen import chosen_warning
from scaffoldbench.analysis.gate_result import GateResult
from scaffoldbench.analysis.nightly_history import history_of
from scaffoldbench.analysis.stored_gate import stored_gate
from scaffoldbench.formatting import count, percent, plural
from scaffoldbench.record.folder import Run
from scaffoldbench.report.gate import JUNIT, MARKDOWN
from scaffoldbench.report.prices import guessed_rate_note
from scaffoldbench.report.table import Command, Table, harness_check_note

# Earlier releases wrote no gate.json. These are how their files say that the gate failed.
_FAILURE_MARKS = {MARKDOWN: b"### Gate failed", JUNIT: b"<failure "}


def regressed_runs(runs: Sequence[Run]) -> list[Run]:
    """Those that failed the gate, or were suspect and never cleared, by their own files or by the history."""
    one_of_each = {(run.manifest.name, run.path.resolve().parent): run for run in runs}
    failed = {n.at for run in one_of_each.values() for n in history_of(run) if n.status == "regressed"}
    return [run for run in runs if run.manifest.created_at in failed or _says_regressed(run.path)]


def regressed_table(
    regressed: Sequence[Run], runs: Sequence[Run], out: Path | None, *, skipped: bool
) -> Table:
    """Names the nights that regressed, and says what became of them."""
    names = ", ".join(
        str(run.path) + " (unconfirmed)" * _is_unconfirmed(stored_gate(run.path)) for run in regressed
    )
    if skipped:
        return Table(f"Left out, for having regressed: {names}")
    if len(regressed) == len(runs):
        return Table(f"Warning: {names} had regressed", notes=["This baseline accepts that regression."])
    command = [
        "scaffoldbench",
        "baseline",
        *(str(run.path) for run in runs),
        *["--out", str(out)] * bool(out),
    ]
    notes = [
        "That lowers the baseline, so a like regression may pass. To leave out what regressed:",
        Command(shlex.join([*command, "--skip-regressed"])),
    ]
    return Table(f"Warning: {names} had regressed, and is pooled with the rest", notes=notes)


def baseline_table(baseline: Results, runs: Sequence[Run], path: Path) -> Table:
    """The table that the `baseline` command prints."""
    rows = [
        [
            arm.info.label,
            count(len(arm.tasks)),
            count(arm.graded),
            percent(fmean(task.solved / task.attempts for task in arm.tasks.values()) if arm.tasks else None),
        ]
        for arm in baseline.arms
    ]
    notes = harness_check_note([arm.info.model for arm in baseline.arms if not arm.info.measures_model])
    if len({arm.id for run in runs for arm in run.manifest.arms if arm.content}) > len(baseline.arms):
        notes.append("An arm changed between these runs, and its versions were pooled.")
    if strays := [run for run in runs if len(run.manifest.arms) != len(runs[0].manifest.arms)]:
        notes.append(
            f"Warning: {strays[0].path} has other arms than {runs[0].path}. Is it one of the nights?"
        )
    notes += guessed_rate_note([arm.info.label for arm in baseline.arms if arm.rests_on_guess])
    if len(runs) == 1 and any(arm.info.measures_model for arm in baseline.arms):
        notes.append(
            "The gate is weak until a few nights have run against this baseline: they are its control."
            if runs[0].manifest.experiment.get("gate", {}).get("confirm_cost_usd")
            else "A baseline from one lucky run causes repeated false alarms. Pool several runs, or set "
            "`confirm_cost_usd` in [gate]."
        )
    tasks = {task_id for arm in baseline.arms for task_id in arm.tasks}
    notes += [f"Warning: {warning}" for warning in chosen_warning(tasks, baseline.chosen_by_id)]
    title = f"Wrote {path}, from {plural(len(runs), 'run')}"
    return Table(title, ["arm", "tasks", "trials", "pass@1"], rows, notes)


def _is_unconfirmed(result: GateResult | None) -> bool:
    arms = result.arms if result and result.status == "incomplete" else ()
    return any(check.suspect for arm in arms if arm.status == "incomplete" for check in arm.checks)


def _says_regressed(folder: Path) -> bool:
    if result := stored_gate(folder):
        return result.status == "regressed" or _is_unconfirmed(result)
    for name, mark in _FAILURE_MARKS.items():
        with suppress(OSError):
            if mark in (folder / name).read_bytes():
                return True
    return False
