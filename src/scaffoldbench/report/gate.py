"""Formats the regression gate's result as terminal tables, Markdown and JUnit XML."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from xml.etree import ElementTree

from scaffoldbench.analysis.baseline import Results
from scaffoldbench.analysis.chosen import chosen_warning
from scaffoldbench.analysis.gate import ArmGate, GateCheck, GateResult
from scaffoldbench.errors import InputError
from scaffoldbench.files import write_atomically
from scaffoldbench.formatting import count, dollars, percent, plural, printable, some
from scaffoldbench.record.folder import Run
from scaffoldbench.report.compare import ESTIMATED, causes_note, caveats, flips_text, p_text
from scaffoldbench.report.markdown import to_markdown
from scaffoldbench.report.prices import guessed_rate_note
from scaffoldbench.report.table import Table, by_arm, harness_check_note

MARKDOWN = "gate.md"
JUNIT = "gate.xml"
STORED = "gate.json"

_CULPRITS_SHOWN = 20
_HEADLINES = {
    "passed": "Gate passed: no regression beyond noise and the tolerance",
    "regressed": "Gate failed: the run has regressed",
    "incomplete": "Gate undecided: too many results are missing",
}


def gate_tables(result: GateResult) -> list[Table]:
    rows = [
        [
            arm.arm if check is arm.checks[0] else "",
            _name(check),
            *_formatted_values(check),
            p_text(check.p_value),
            "REGRESSED" if check.regressed else "undecided" if arm.missing else "ok",
        ]
        for arm in result.arms
        for check in arm.checks
    ]
    rules = result.rules
    notes = [
        f"Baseline: {some(result.baseline)}.",
        f"Tolerance: {rules.tolerance:g} points of solve rate or Pass^k, {rules.cost_tolerance:g}% of cost.",
        *harness_check_note([arm.built_in_model for arm in result.arms if arm.built_in_model]),
        *[ESTIMATED] * any(arm.usage_estimated and not arm.built_in_model for arm in result.arms),
        *guessed_rate_note([arm.arm for arm in result.arms if arm.cache_rate_guessed]),
        *by_arm((arm.arm, _arm_caveats(arm)) for arm in result.arms),
    ]
    columns = ["arm", "check", "baseline", "now", "p-value", "result"]
    return [
        Table(f"{result.run} against its baseline", columns, rows, notes),
        Table(_HEADLINES[result.status], notes=list(_findings(result))),
    ]


def write_gate_files(result: GateResult, folder: Path, markdown: Path | None, junit: Path | None) -> None:
    """Write the Markdown and JUnit files, into the run's folder unless a path is given."""
    with suppress(OSError):  # a run in a read-only folder can be gated too
        write_atomically(folder / STORED, result.model_dump_json(indent=2).encode())
    texts = to_markdown(reversed(gate_tables(result))), _junit(result)
    for path, text in zip((markdown or folder / MARKDOWN, junit or folder / JUNIT), texts, strict=True):
        try:
            write_atomically(path, text.encode())
        except OSError as error:
            raise InputError(
                f"{path} cannot be written ({error.strerror}). Name other files with --markdown and --junit."
            ) from error


def stored_gate(folder: Path) -> GateResult | None:
    """What the gate last made of the run in this folder, if it was gated."""
    with suppress(OSError, ValueError):
        return GateResult.model_validate_json((folder / STORED).read_bytes())
    return None


def baseline_table(baseline: Results, runs: Sequence[Run], path: Path) -> Table:
    """The table that the `baseline` command prints."""
    rows = [
        [
            arm.info.label,
            count(len(arm.tasks)),
            count(sum(task.attempts for task in arm.tasks.values())),
            percent(fmean(task.solved / task.attempts for task in arm.tasks.values()) if arm.tasks else None),
        ]
        for arm in baseline.arms
    ]
    notes = harness_check_note([arm.info.model for arm in baseline.arms if not arm.info.measures_model])
    if len({arm.id for run in runs for arm in run.manifest.arms if arm.content}) > len(baseline.arms):
        notes.append("An arm changed between these runs, and its versions were pooled.")
    notes += guessed_rate_note([arm.info.label for arm in baseline.arms if arm.rests_on_guess])
    if len(runs) == 1 and any(arm.info.measures_model for arm in baseline.arms):
        notes.append(
            "A baseline from one lucky run causes repeated false alarms. Pool several runs if you can."
        )
    tasks = {task_id for arm in baseline.arms for task_id in arm.tasks}
    notes += [f"Warning: {warning}" for warning in chosen_warning(tasks, baseline.chosen_by_id)]
    title = f"Wrote {path}, from {plural(len(runs), 'run')}"
    return Table(title, ["arm", "tasks", "trials", "pass@1"], rows, notes)


def _name(check: GateCheck) -> str:
    return f"Pass^{check.k}" if check.metric == "pass_hat_k" else check.metric.replace("_", " ")


def _formatted_values(check: GateCheck) -> list[str]:
    values = check.baseline, check.candidate
    if check.metric == "cost":
        return [dollars(value) for value in values]
    return [count(value) if check.metric == "tokens" else percent(value) for value in values]


def _describe_change(check: GateCheck, guessed: bool = False) -> str:
    if check.is_spend:
        label = ", at a guessed cache rate" * (guessed and check.metric == "cost")
        return "{} per trial rose from {} to {}{}".format(_name(check), *_formatted_values(check), label)
    return "{} fell from {} to {}".format(_name(check), *_formatted_values(check))


def _findings(result: GateResult) -> Iterator[str]:
    if result.stopped_early:
        yield result.stopped_early
    worst_first = sorted(result.arms, key=lambda arm: (arm.status != "regressed", arm.status == "passed"))
    yield from by_arm((arm.arm, _arm_findings(arm)) for arm in worst_first)
    yield from (f"Warning: {warning}" for warning in result.warnings)
    if result.arms_missing:
        yield f"In the baseline but not run: {some(result.arms_missing)}. Run it, or set a new baseline."
    if result.arms_not_gated:
        yield f"Not gated, because they have no baseline: {some(result.arms_not_gated)}."


def _arm_findings(arm: ArmGate) -> Iterator[str]:
    failed = [check for check in arm.checks if check.regressed]
    if rates := [check for check in failed if not check.is_spend]:
        yield f"{'; '.join(map(_describe_change, rates))}. Culprits: {flips_text(arm.fell, _CULPRITS_SHOWN)}."
        if arm.causes:
            yield causes_note(arm.causes)
    yield from (
        f"{_describe_change(check, arm.cache_rate_guessed)}. Culprits: {some(check.culprits)}."
        for check in failed
        if check.is_spend
    )
    if arm.status == "incomplete":
        yield f"{'; '.join(arm.missing)}."
    elif arm.smallest_drop is not None:
        yield f"the smallest detectable drop is {arm.smallest_drop * 100:.1f} points."
    elif arm.status == "passed":
        yield f"no drop is detectable with {plural(arm.tasks, 'task')}. Add tasks or attempts."


def _arm_caveats(arm: ArmGate) -> Iterator[str]:
    yield from caveats(arm.differences, arm.left_out)
    if arm.trials_not_counted:
        yield f"Left out, {plural(arm.trials_not_counted, 'trial')} with no verdict."


def _junit(result: GateResult) -> str:
    suite = ElementTree.Element("testsuite", name="scaffoldbench gate")

    def case(arm: str, name: str, outcome: str | None = None, message: str = "", details: str = "") -> None:
        element = ElementTree.SubElement(suite, "testcase", classname=printable(arm), name=name)
        if outcome:
            ElementTree.SubElement(element, outcome, message=printable(message)).text = printable(details)

    for arm in result.arms:
        for check in arm.checks:
            outcome = "failure" if check.regressed else "skipped" if arm.missing else None
            message = (
                _describe_change(check, arm.cache_rate_guessed) if check.regressed else "; ".join(arm.missing)
            )
            case(arm.arm, _name(check), outcome, message, "\n".join(check.culprits))
        case(
            arm.arm, "enough trials", "error" if arm.status == "incomplete" else None, "; ".join(arm.missing)
        )
    for label in result.arms_missing:
        case(label, "enough trials", "error", "in the baseline but not in this run")
    for label in result.arms_not_gated:
        case(label, "solve rate", "skipped", "no baseline")
    if result.warnings:
        ElementTree.SubElement(suite, "system-out").text = "\n".join(result.warnings)
    totals = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    suite.attrib.update({name: str(len(suite.findall(path))) for name, path in totals.items()})
    root = ElementTree.Element("testsuites", suite.attrib)
    root.append(suite)
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return document.decode() + "\n"
