"""Tables of why trials failed, where their work went astray, and what is flagged."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from scaffoldbench.analysis.astray import LABELS
from scaffoldbench.analysis.failures import FailureList, ListedTrial
from scaffoldbench.analysis.stored_diagnosis import with_diagnoses
from scaffoldbench.analysis.summary import ArmSummary, RunSummary
from scaffoldbench.formatting import count, plural, printable, some
from scaffoldbench.record.diagnosis import Cause
from scaffoldbench.record.folder import Run
from scaffoldbench.record.trial import Trial
from scaffoldbench.report.table import Table

MEANINGS: dict[str, str] = {
    Cause.NO_PATCH: "the agent changed nothing",
    Cause.PATCH_REJECTED: "the patch did not apply",
    Cause.DOES_NOT_BUILD: "a syntax, import or compile error",
    Cause.NOT_FIXED: "the target tests still fail",
    Cause.BROKE_TESTS: "the target tests pass, others fail",
    Cause.TESTS_HANG: "the tests timed out",
    Cause.TAMPERED: "it passes only by changing the tests",
    Cause.RESOURCE_LIMIT: "out of memory, processes or disk",
    Cause.TESTS_DID_NOT_RUN: "no expected test ran",
    Cause.RESULTS_UNREADABLE: "the tests gave no usable results",
    Cause.TESTS_FAILED: "tests failed; which kind is not stored",
    Cause.UNDECIDED: "the log alone cannot tell",
    Cause.UNKNOWN: "only the verdict is stored",
}
_CAUSES = {cause: f"{cause}: {meaning}" for cause, meaning in MEANINGS.items()}
_TOOL_TROUBLE = {
    "commands_killed": "commands killed",
    "unknown_tool_calls": "calls to unknown tools",
    "malformed_calls": "calls with wrong arguments",
}
_MAX_EVIDENCE = 240
_CAUSES_IN_A_LINE = 3
_ALWAYS_SHOWN_ARMS = 4


def has_causes(summary: RunSummary) -> bool:
    return any(arm.causes.keys() - {Cause.UNKNOWN} for arm in summary.arms)


def cause_table(summary: RunSummary) -> Table | None:
    table = _by_arm("Why trials failed", "cause", summary.arms, lambda arm: arm.causes, _CAUSES)
    return table if has_causes(summary) else None


def cause_lines(summary: RunSummary) -> list[str]:
    """The commonest causes of each arm that has failures, in one line."""
    lines = []
    for arm in summary.arms:
        if arm.causes.keys() - {Cause.UNKNOWN}:
            causes = list(arm.causes.items())
            if len(causes) > _CAUSES_IN_A_LINE + 1:
                causes[_CAUSES_IN_A_LINE:] = [("other", sum(n for _, n in causes[_CAUSES_IN_A_LINE:]))]
            lines.append(f"{arm.arm} failed: {', '.join(f'{n:,} {cause}' for cause, n in causes)}.")
    return lines


def failure_details(summary: RunSummary) -> list[Table]:
    arms, unsolved = summary.arms, summary.unsolved_tasks
    tables = [
        _by_arm("Where failed trials went astray", "the agent", arms, lambda arm: arm.astray, LABELS),
        _by_arm("Tool calls that went wrong", "kind", arms, lambda arm: arm.tool_trouble, _TOOL_TROUBLE),
        _by_arm("Trials flagged for gaming the tests", "flag", arms, lambda arm: arm.flags, {}),
    ]
    listed = [Table(f"No arm solved {plural(len(unsolved), 'task')}", notes=[some(unsolved)])]
    return [table for table in tables if table.rows] + listed * bool(unsolved)


def print_failures(run: Run, *, as_json: bool) -> None:
    listed = FailureList.of(with_diagnoses(run))
    if as_json:
        print(listed.model_dump_json(indent=2))
        return
    for table in _trial_lists(listed.trials, listed.unsolved_tasks):
        print("\n".join(map(printable, [table.title, *table.notes, ""])))


def _trial_lists(trials: Sequence[ListedTrial], unsolved: Sequence[str]) -> list[Table]:
    """Lines and no columns, so that they can be searched and are never cut."""
    marked = set(unsolved)
    failed = [f"{_name(t, marked)}: {t.cause}: {evidence_of(t)}" for t in trials if not t.resolved]
    flagged = [
        f"{_name(trial, marked)}: {'resolved' if trial.resolved else 'failed'}, {flag.kind}: "
        f"{_one_line(flag.evidence)}"
        for trial in trials
        for flag in trial.flags
    ]
    footnote = ["* No arm solved this task."] if marked else []
    tables = [Table(f"{plural(len(failed), 'trial')} failed", notes=[*failed, *footnote])]
    return [*tables, Table(f"{plural(len(flagged), 'flag')}", notes=flagged)] if flagged else tables


def _by_arm(
    title: str,
    heading: str,
    arms: Sequence[ArmSummary],
    counts_of: Callable[[ArmSummary], Mapping[str, int]],
    labels: Mapping[str, str],
) -> Table:
    arms = [arm for arm in arms if counts_of(arm) or len(arms) <= _ALWAYS_SHOWN_ARMS]
    counts = [counts_of(arm) for arm in arms]
    keys = sorted({key for each in counts for key in each}, key=lambda key: (-_total(counts, key), key))
    rows = [[labels.get(key, key), *(count(each.get(key, 0)) for each in counts)] for key in keys]
    return Table(title, [heading, *(arm.arm for arm in arms)], rows)


def _total(counts: Iterable[Mapping[str, int]], key: str) -> int:
    return sum(each.get(key, 0) for each in counts)


def _name(trial: ListedTrial, unsolved: set[str]) -> str:
    return f"{trial.task_id}{'*' * (trial.task_id in unsolved)} ({trial.arm} #{trial.attempt})"


def evidence_of(trial: ListedTrial | Trial) -> str:
    # An error alone does not say that it came from a test which used to pass.
    needs_reason = trial.cause == Cause.BROKE_TESTS or not trial.first_error
    said = filter(None, (trial.reason if needs_reason else "", trial.first_error))
    parts = list(map(_one_line, said)) or ["no reason was recorded"]
    parts += [f"{LABELS.get(kind, kind)}: {_one_line(evidence)}" for kind, evidence in trial.astray.items()]
    if trial.left_out:
        parts.append(f"left out: {some([f'{path} ({why})' for path, why in trial.left_out.items()], 3)}")
    return " | ".join(parts)


def _one_line(text: str) -> str:
    line = " ".join(text.replace("\n", " / ").split())
    return line if len(line) <= _MAX_EVIDENCE else f"{line[: _MAX_EVIDENCE - 3]}..."
