"""The answer that a gated run's reports open with."""

from scaffoldbench.analysis.gate_result import GateResult, Status
from scaffoldbench.analysis.nightly_history import night_of
from scaffoldbench.record.folder import Run
from scaffoldbench.report.answer import Answer, Tone
from scaffoldbench.report.gate import gate_tables

_TONES: dict[Status, Tone] = {"passed": "good", "regressed": "bad", "incomplete": "open"}


def gate_answer(run: Run, gate: GateResult) -> Answer:
    verdict = gate_tables(gate)[0]
    if gate.trial_lines not in (None, len(run.lines)):
        stale = "Trials were run or graded after the gate. Run `gate` or `nightly` on this run again."
        return Answer("open", f"Out of date. {verdict.title}", notes=[stale, *verdict.notes])
    return Answer(_TONES[gate.status], verdict.title, notes=list(verdict.notes))


def failed_night(run: Run) -> Answer | None:
    """For a night of an earlier release, which kept the gate's status only in the history."""
    if (night := night_of(run)) and night.status == "regressed":
        return Answer("bad", "Gate failed: this night regressed", notes=["Its `gate.md` says why."])
    return None
