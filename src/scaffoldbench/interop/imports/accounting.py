"""Making one account of each trial from all that its sources say, and warning of what none of them has."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from scaffoldbench.errors import InputError
from scaffoldbench.formatting import plural, some
from scaffoldbench.grading.results import EMPTY_PATCH
from scaffoldbench.interop.imports.arms import commonest, labels_from_paths, model_arm, named_arm
from scaffoldbench.interop.imports.findings import (
    Finding,
    Kind,
    Outcome,
    infra_error,
    is_provider_fault,
    official,
)
from scaffoldbench.interop.imports.matching import SourceRun, same_patch
from scaffoldbench.interop.imports.run_reports import NOT_RESOLVED, UNEXPLAINED
from scaffoldbench.interop.imports.trajectories import is_fault
from scaffoldbench.record.manifest import ArmInfo

# These have only the trials that left a file. Every other kind lists what was attempted.
_UNLISTED = {Kind.LOGS, Kind.TRAJECTORIES}


def account(
    runs: Sequence[SourceRun], task_ids: Collection[str], arm_name: str | None
) -> tuple[list[Finding], list[str]]:
    """A finding for each trial, with its arm, and the warnings. `task_ids` is empty without `--tasks`."""
    nameless = [run for run in runs if not any(f.arm for batch in run.batches for f in batch.findings)]
    labels = labels_from_paths(run.batches[0].path for run in nameless)
    by_run = [_trials(run, labels.get(run.batches[0].path, ""), task_ids) for run in runs]
    if arm_name and (arms := [trial.arm for trials in by_run for trial in trials if trial.arm]):
        arm = named_arm(arm_name, arms)
        by_run = [[replace(trial, arm=arm) for trial in trials] for trials in by_run]
    trials = [trial for trials in by_run for trial in trials]
    unlisted = [t for run, trials in zip(runs, by_run, strict=True) if run.kinds <= _UNLISTED for t in trials]
    warnings = [
        *(warning for run in runs for batch in run.batches for warning in batch.warnings),
        *(warning for run in runs for warning in _of_other_patches(run)),
        *_of_absent_tasks(trials, unlisted, task_ids),
        *_of_unexplained_errors(trials),
    ]
    return trials, list(dict.fromkeys(warnings))


def _trials(run: SourceRun, label: str, task_ids: Collection[str]) -> list[Finding]:
    if run.kinds == {Kind.WHOLE}:
        return list(run.batches[0].findings)
    # One source names the arms, so that a run stays whole where two sources spell its model differently.
    naming = next((batch for batch in run.batches if any(f.arm for f in batch.findings)), None)
    arms = {finding.task_id: finding.arm for finding in naming.findings if finding.arm} if naming else {}
    usual = commonest(list(arms.values())) if arms else model_arm(label)
    rest = NOT_RESOLVED if any(batch.others_failed for batch in run.batches) else None
    task_order = [*run.by_task, *_implied_tasks(run, task_ids)]
    return [_combine(task_id, arms.get(task_id, usual), run, rest) for task_id in task_order]


def _implied_tasks(run: SourceRun, task_ids: Collection[str]) -> list[str]:
    """The failures that a list of the resolved tasks leaves out, where no other source lists them."""
    partial = [batch for batch in run.batches if batch.others_failed]
    if not partial or run.kinds - _UNLISTED != {Kind.RUN_REPORT}:
        return []
    start = f"{partial[0].path} lists the tasks that were resolved, and not those that failed"
    if not task_ids:
        raise InputError(f"{start}. Name the data set with --tasks, or give the run's predictions with it.")
    if unknown := [task_id for task_id in run.by_task if task_id not in task_ids]:
        raise InputError(f"{start}, and --tasks lacks its `{unknown[0]}`. Name the data set that it ran on.")
    return [task_id for task_id in task_ids if task_id not in run.by_task]


def _combine(task_id: str, arm: ArmInfo, run: SourceRun, rest: Outcome | None) -> Finding:
    """`rest` is the outcome of a trial for which no source has one."""
    findings = run.by_task.get(task_id, [])
    facts = {key: value for finding in reversed(findings) for key, value in finding.facts.items()}
    patch = next((finding.patch for finding in findings if finding.patch is not None), None)
    output = next((finding.test_output for finding in findings if finding.test_output is not None), None)
    events = next((finding.events for finding in findings if finding.events is not None), None)
    outcome = next((finding.outcome for finding in findings if finding.outcome), None)
    if Kind.LOGS in run.kinds:  # grading costs nothing
        facts.setdefault("spent_usd", facts.get("cost_usd") or 0.0)
    stop = facts.get("stop", "")
    if patch is None and not outcome and _submitted_nothing(stop, events is not None, run):
        patch = b""
    if not (outcome and outcome.resolved) and output is None:
        has_diff = patch and b"\n@@ " in patch  # mini-swe-agent 1 submits the exception's message
        if not has_diff and (is_provider_fault(stop) or (is_fault(stop) and not facts.get("steps"))):
            outcome = infra_error(f"The agent was stopped by {stop}.")
        elif patch is not None and not patch.strip():
            outcome = official(False, EMPTY_PATCH)
    return Finding(task_id, arm, None, outcome or rest, facts, patch, output, events)


def _submitted_nothing(stop: str, has_trajectory: bool, run: SourceRun) -> bool:
    """Of a trial for which no source has a patch."""
    if stop in ("", "unknown"):
        return False
    # Trajectories alone are all graded later, so that their failures are not the only verdicts.
    return run.kinds != {Kind.TRAJECTORIES} if has_trajectory else stop != "done"


def _of_other_patches(run: SourceRun) -> Iterator[str]:
    for batch in (batch for batch in run.batches if batch.kind is Kind.PREDICTIONS):
        differing = [
            own.task_id
            for own in batch.findings
            if (first := run.by_task[own.task_id][0]).patch and not same_patch(first.patch, own.patch or b"")
        ]
        if differing:
            yield (
                f"{batch.path.name} has another patch than the logs or trajectories, which were used, for "
                f"{some(differing)}. If it is of another run, import it by itself."
            )


def _by_arm(trials: Sequence[Finding]) -> dict[str, list[Finding]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[trial.arm.label if trial.arm else ""].append(trial)
    return groups


def _of_absent_tasks(
    trials: Sequence[Finding], unlisted: Sequence[Finding], task_ids: Collection[str]
) -> Iterator[str]:
    """Where nothing lists an arm's attempts, the tasks of `--tasks` and of other arms may be among them."""
    known = list(dict.fromkeys([*task_ids, *(trial.task_id for trial in trials)]))
    arms = _by_arm(trials)
    remedy = "Import the run's report or predictions too."
    for label, own in _by_arm(unlisted).items():
        counts = Counter(trial.task_id for trial in arms[label])
        attempts = max(counts.values())
        if absent := [task_id for task_id in known if counts[task_id] < attempts]:
            yield (
                f"`{label}` lacks a result for {len(absent):,} of {plural(len(known), 'task')}: "
                f"{some(absent)}. A trial that ended with no patch may have left no file, "
                f"so the score may be too high. {remedy}"
            )
        elif not task_ids and any(trial.outcome for trial in own):
            yield f"Nothing lists what `{label}` attempted, so its score may be too high. {remedy}"


def _of_unexplained_errors(trials: Sequence[Finding]) -> Iterator[str]:
    for label, own in _by_arm(trials).items():
        if errors := [trial.task_id for trial in own if trial.outcome == UNEXPLAINED]:
            yield (
                f"`{label}`: the harness gave no verdict for {some(errors)}. "
                "Each counts as a failure, as in the official score. Its log would say whose fault it was."
            )
