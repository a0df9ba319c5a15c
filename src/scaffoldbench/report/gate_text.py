"""The gate's checks in words, for its tables, its JUnit file and the chart of nights."""

from scaffoldbench.analysis.decline import Decline
from scaffoldbench.analysis.gate_result import GateCheck
from scaffoldbench.formatting import UNDEFINED, count, dollars, percent, plural
from scaffoldbench.report.compare import p_text


def check_name(check: GateCheck) -> str:
    return f"Pass^{check.k}" if check.metric == "pass_hat_k" else check.metric.replace("_", " ")


def check_label(check: GateCheck) -> str:
    part = f" on {plural(check.only_tasks, 'task')}" if check.only_tasks else ""
    return check_name(check) + " per trial" * check.is_spend + part


def value_text(check: GateCheck, value: float | None) -> str:
    if value is None:
        return UNDEFINED
    return dollars(value) if check.metric == "cost" else count(value) if check.is_spend else percent(value)


def describe_change(check: GateCheck, guessed: bool = False) -> str:
    before, after = (value_text(check, value) for value in (check.baseline, check.candidate))
    label = ", at a guessed cache rate" * (guessed and check.metric == "cost")
    return f"{check_label(check)} {'rose' if check.is_spend else 'fell'} from {before} to {after}{label}"


def decline_warning(decline: Decline) -> str:
    return (
        f"Warning: slow decline. Over the last {decline.nights} nights, the solve rate of {decline.arm} has "
        f"fallen from about {percent(decline.first, 0)} to {percent(decline.last, 0)} "
        f"(trend test, p-value {p_text(decline.p_value)}). A trend does not fail a night."
    )
