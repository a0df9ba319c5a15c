"""Formats the regression gate's result as tables, and writes it to the run's folder."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from scaffoldbench.analysis.confirmation_checks import LUCK
from scaffoldbench.analysis.gate_result import ArmGate, Confirmation, GateCheck, GateResult, RerunCheck
from scaffoldbench.errors import InputError
from scaffoldbench.files import write_atomically
from scaffoldbench.formatting import dollars, plural, some
from scaffoldbench.report.compare import ESTIMATED, causes_note, caveats, flips_text, p_text
from scaffoldbench.report.gate_text import check_label, decline_warning, describe_change, value_text
from scaffoldbench.report.junit import to_junit
from scaffoldbench.report.markdown import to_markdown
from scaffoldbench.report.prices import guessed_rate_note
from scaffoldbench.report.table import Table, by_arm, harness_check_note

MARKDOWN = "gate.md"
JUNIT = "gate.xml"

_CULPRITS_SHOWN = 20
_DIFFERENCES_SHOWN = 20


def gate_tables(result: GateResult) -> list[Table]:
    """The verdict, then the checks, then those of the reruns if there were any."""
    verdict = Table(_headline(result), notes=list(_findings(result)))
    return [verdict, _checks_table(result), *filter(None, [_reruns_table(result)])]


def write_gate_files(result: GateResult, folder: Path, markdown: Path | None, junit: Path | None) -> None:
    """Write the Markdown and JUnit files, into the run's folder unless a path is given."""
    texts = to_markdown(gate_tables(result)), to_junit(result)
    for path, text in zip((markdown or folder / MARKDOWN, junit or folder / JUNIT), texts, strict=True):
        try:
            write_atomically(path, text.encode())
        except OSError as error:
            raise InputError(
                f"{path} cannot be written ({error.strerror}). Name other files with --markdown and --junit."
            ) from error


def _headline(result: GateResult) -> str:
    if failed := [arm for arm in result.arms if arm.status == "regressed"]:
        confirmed = ", as its reruns confirm" if len(failed) == 1 else ", as their reruns confirm"
        names = f"{some([arm.arm for arm in failed], 3)} {'has' if len(failed) == 1 else 'have'}"
        return f"Gate failed: {names} regressed" + confirmed * all(arm.confirmation for arm in failed)
    if result.status == "passed":
        return "Gate passed: no regression beyond noise and the tolerance"
    if suspects := [arm.arm for arm in result.arms if _is_unconfirmed(arm)]:
        return f"Gate undecided: {some(suspects, 3)} may have regressed, and could not be confirmed"
    return "Gate undecided: too many results are missing"


def _is_unconfirmed(arm: ArmGate) -> bool:
    return bool(arm.confirmation and arm.confirmation.tasks and not arm.confirmation.checks)


def _findings(result: GateResult) -> Iterator[str]:
    if result.stopped_early:
        yield result.stopped_early
    worst_first = sorted(result.arms, key=lambda arm: (arm.status != "regressed", arm.status == "passed"))
    yield from by_arm((arm.arm, _arm_findings(arm)) for arm in worst_first)
    yield from _changes(result)
    yield from map(decline_warning, result.declines)
    yield from (f"Warning: {warning}" for warning in result.warnings)
    if result.arms_missing:
        yield f"In the baseline but not run: {some(result.arms_missing)}. Run it, or set a new baseline."
    if result.arms_not_gated:
        yield f"Not gated, because they have no baseline: {some(result.arms_not_gated)}."
    if spend := result.spend:
        yield f"The night spent {dollars(spend.total_usd)}, of which {dollars(spend.reruns_usd)} on reruns."


def _arm_findings(arm: ArmGate) -> Iterator[str]:
    failed = [check for check in arm.checks if check.regressed]
    if rates := [check for check in failed if not check.is_spend]:
        pooled = ", counting the reruns and the control" * bool(arm.confirmation)
        culprits = flips_text(arm.fell, _CULPRITS_SHOWN)
        yield f"{'; '.join(map(describe_change, rates))}. Culprits{pooled}: {culprits}."
        if arm.causes:
            yield causes_note(arm.causes, pooled)
    yield from (
        f"{describe_change(check, arm.cache_rate_guessed)}. Culprits: {some(check.culprits)}."
        for check in failed
        if check.is_spend
    )
    suspected = "; ".join(describe_change(c, arm.cache_rate_guessed) for c in arm.checks if c.suspect)
    if arm.status == "incomplete":
        yield f"{suspected}, but " * bool(suspected) + "; ".join(arm.missing) + "." * (not suspected)
    elif arm.status == "passed" and arm.confirmation:
        if suspected:
            yield f"{suspected}, {_cleared(arm.confirmation)}"
    elif arm.smallest_drop is not None:
        yield f"the smallest detectable drop is {arm.smallest_drop * 100:.1f} points."
    elif arm.status == "passed":
        yield f"no drop is detectable with {plural(arm.tasks, 'task')}. Add tasks or attempts."


def _cleared(confirmation: Confirmation) -> str:
    checks = confirmation.checks
    if not confirmation.has_control and any(c.p_value and c.p_value <= c.level / LUCK for c in checks):
        return (
            "and the reruns agree. Warning: that passes only because a lucky baseline would explain it too, "
            "and there is no control yet to tell. Look into it before the next night."
        )
    if all(check.threshold is None for check in checks):
        return "but the trials are too few for any reruns to confirm that. Add tasks or attempts."
    return "but the reruns did not confirm that."


def _changes(result: GateResult) -> Iterator[str]:
    """What differs from the baseline. What several arms share is said once."""
    arms_of = defaultdict(list)
    for arm in result.arms:
        for difference in arm.differences:
            arms_of[difference].append(arm.arm)
    shared = defaultdict(list)
    for difference, arms in arms_of.items():
        shared["" if len(arms) == len(result.arms) else f", in {some(arms)}"].append(difference)
    for where, differences in shared.items():
        yield f"Changed since the baseline{where}: {some(differences, _DIFFERENCES_SHOWN)}."
    if not shared and any(arm.status == "regressed" and not arm.built_in_model for arm in result.arms):
        yield "Nothing recorded has changed since the baseline: no scaffold, model, limit, version or image."


def _checks_table(result: GateResult) -> Table:
    rows = [
        [arm.arm if check is arm.checks[0] else "", *_cells(check), _check_result(arm, check)]
        for arm in result.arms
        for check in arm.checks
    ]
    rules = result.rules
    confirmations = [(arm.arm, arm.confirmation) for arm in result.arms if arm.confirmation]
    turns = "reruns at" if confirmations else "fails at"
    notes = [
        f"Baseline: {some(result.baseline)}.",
        f"A rate {turns} about that value or less, and a cost at about that or more. That allows for noise "
        f"and the tolerance: {rules.tolerance:g} points of solve rate or Pass^k, "
        f"{rules.cost_tolerance:g}% of cost.",
        *by_arm(
            (arm, [f"the p-values also count {plural(each.earlier_nights, 'night')} since the baseline."])
            for arm, each in confirmations
            if each.earlier_nights
        ),
        *harness_check_note([arm.built_in_model for arm in result.arms if arm.built_in_model]),
        *[ESTIMATED] * any(arm.usage_estimated and not arm.built_in_model for arm in result.arms),
        *guessed_rate_note([arm.arm for arm in result.arms if arm.cache_rate_guessed]),
        *by_arm((arm.arm, _arm_caveats(arm)) for arm in result.arms),
    ]
    columns = ["arm", "check", "baseline", "now", turns, "p-value", "result"]
    return Table(f"{result.run} against its baseline", columns, rows, notes)


def _cells(check: GateCheck) -> list[str]:
    values = (value_text(check, value) for value in (check.baseline, check.candidate, check.threshold))
    return [check_label(check), *values, p_text(check.p_value)]


def _check_result(arm: ArmGate, check: GateCheck) -> str:
    if check.regressed:
        return "REGRESSED"
    return "undecided" if arm.leaves_undecided(check) else "not confirmed" if check.suspect else "ok"


def _arm_caveats(arm: ArmGate) -> Iterator[str]:
    yield from caveats((), arm.left_out)
    if arm.trials_not_counted:
        yield f"Left out, {plural(arm.trials_not_counted, 'trial')} with no verdict."


def _reruns_table(result: GateResult) -> Table | None:
    rerun = [
        (arm.arm, arm.confirmation) for arm in result.arms if arm.confirmation and arm.confirmation.checks
    ]
    rows = []
    for arm, confirmation in rerun:
        for number, check in enumerate(_deciding(confirmation)):
            label, before, *rest = _cells(check)
            outcome = "REGRESSED" if check.regressed else "ok"
            rows.append([arm * (number == 0), label, f"{check.against} {before}", *rest, outcome])
    notes = by_arm((arm, [_rerun_note(confirmation)]) for arm, confirmation in rerun)
    columns = ["arm", "check", "against", "now", "fails at", "p-value", "result"]
    return Table("The reruns", columns, rows, notes) if rows else None


def _deciding(confirmation: Confirmation) -> list[RerunCheck]:
    """Beside a control, the test against the baseline is shown only where it alone has failed."""
    controlled = [check for check in confirmation.checks if check.against == "control"]
    if any(check.regressed for check in controlled):
        return controlled
    return [c for c in confirmation.checks if c.against == "control" or c.regressed or not controlled]


def _rerun_note(confirmation: Confirmation) -> str:
    ran = f"{plural(len(confirmation.tasks), 'task')} ran {plural(confirmation.attempts, 'more time')}."
    if not confirmation.has_control:
        return f"{ran} There is no control yet, so the night and its reruns together face a stricter test."
    parts = [f"{plural(confirmation.earlier_nights, 'night')} since the baseline"] * bool(
        confirmation.earlier_nights
    )
    parts += ["the baseline's arm, run again tonight"] * confirmation.control_rerun
    return f"{ran} The control is {', and '.join(parts)}."
