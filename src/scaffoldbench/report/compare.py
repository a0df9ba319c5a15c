"""Formats comparisons of arms as tables, for the `compare` command."""

from collections.abc import Callable, Iterator, Sequence

from scaffoldbench.analysis.compare import MIN_TASKS_FOR_SPEND, Comparison, Comparisons, MetricChange, Test
from scaffoldbench.analysis.pairing import CauseChange, Flip, LeftOut
from scaffoldbench.formatting import UNDEFINED, count, dollars, percent, plural, some
from scaffoldbench.report.prices import guessed_rate_note
from scaffoldbench.report.table import Table, harness_check_note

ESTIMATED = "Tokens and costs include estimates, where no provider reported the tokens."

_DIFFERENCES_SHOWN = 20
_TEST_NAMES: dict[Test, str] = {
    "exact McNemar": "exact McNemar test",
    "sign-flip": "paired permutation (sign-flip) test",
    "anytime-valid betting": "anytime-valid betting test",
}


def comparison_tables(result: Comparisons) -> list[Table]:
    tables = [_table(comparison, len(result.comparisons)) for comparison in result.comparisons]
    shared = dict.fromkeys(note for comparison in result.comparisons for note in _caveats(comparison))
    guessed = [f"{c.candidate} against {c.baseline}" for c in result.comparisons if c.cache_rate_guessed]
    if notes := [*shared, *guessed_rate_note(guessed)]:
        tables.append(Table("", notes=notes))
    if result.arms_left_out:
        tables.append(Table("Arms left out", notes=result.arms_left_out))
    return tables


def p_text(p_value: float | None) -> str:
    if p_value is None:
        return UNDEFINED
    return "<0.0001" if p_value < 0.0001 else f"{p_value:.4f}"


def interval_note(comparisons: Sequence[Comparison]) -> list[str]:
    """The note on a significant difference whose confidence interval includes 0, if there is one."""
    note = "The confidence interval still includes 0, because it is more conservative than the test."
    return [note] * any(c.verdict in ("better", "worse") and c.ci[0] < 0 < c.ci[1] for c in comparisons)


def flips_text(flips: Sequence[Flip], limit: int = 10) -> str:
    """List the tasks whose results changed, with solved/attempts where there were several attempts."""

    def words(flip: Flip) -> str:
        if flip.baseline[1] == flip.candidate[1] == 1:
            return flip.task_id
        return "{} ({}/{} -> {}/{})".format(flip.task_id, *flip.baseline, *flip.candidate)

    return some([words(flip) for flip in flips], limit)


def causes_note(changes: Sequence[CauseChange], basis: str = "") -> str:
    listed = ", ".join(f"{change.cause} {change.delta * 100:+.1f}" for change in changes)
    return f"Change in failures by cause, in points{basis}: {listed}."


def caveats(differences: Sequence[str], left_out: Sequence[LeftOut]) -> Iterator[str]:
    """Yield notes on the other settings that differed, and on the tasks that were left out."""
    if differences:
        yield f"What else differed: {some(differences, _DIFFERENCES_SHOWN)}."
    for item in left_out:
        yield f"Left out, {plural(len(item.tasks), 'task')} ({item.why}): {some(item.tasks, 5)}."


def _table(comparison: Comparison, comparisons: int) -> Table:
    measures: list[tuple[str, MetricChange | None, Callable[[float], str]]] = [
        ("pass@1", comparison.pass_at_1, percent),
        (f"Pass^{comparison.k}", comparison.pass_hat_k, percent),
        ("tokens per solved", comparison.tokens_per_solved, count),
        ("cost per trial", comparison.cost_per_trial_usd, dollars),
        ("cost per solved", comparison.cost_per_solved_usd, dollars),
    ]
    return Table(
        f"{comparison.candidate} against {comparison.baseline}, on {plural(comparison.tasks, 'task')}",
        ["", "baseline", "candidate", "change", "95% confidence interval"],
        [_row(name, change, format_value) for name, change, format_value in measures if change],
        list(_notes(comparison, comparisons)),
    )


def _row(name: str, change: MetricChange, format_value: Callable[[float], str]) -> list[str]:
    def signed(value: float) -> str:
        return "+" * (value > 0) + format_value(value).removesuffix("%")

    interval = f"[{signed(change.ci[0])}, {signed(change.ci[1])}]" if change.ci else UNDEFINED
    return [
        name,
        format_value(change.baseline),
        format_value(change.candidate),
        signed(change.delta),
        interval,
    ]


def _caveats(comparison: Comparison) -> Iterator[str]:
    """What may hold for several comparisons, and is said once for all."""
    yield from (f"Warning: {warning}" for warning in comparison.warnings)
    yield from harness_check_note(comparison.built_in_models)
    if comparison.cost_basis == "private_cost":
        yield "Costs assume a private prompt cache for each trial."
    elif comparison.cost_basis == "cost":
        yield "Costs are as billed, since the cost with a private cache is not known for every trial."
    elif comparison.tokens_per_solved and not comparison.built_in_models:
        yield "Cost is not compared: it is unknown or zero."
    if comparison.usage_estimated:
        yield ESTIMATED


def _notes(comparison: Comparison, comparisons: int) -> Iterator[str]:
    yield comparison.conclusion
    holm = f"; {p_text(comparison.p_adjusted)} after the Holm correction for {comparisons} comparisons"
    test = _TEST_NAMES[comparison.test]
    yield f"p-value of the {test}: {p_text(comparison.p_value)}{holm * (comparisons > 1)}."
    yield from interval_note([comparison])
    if comparison.verdict == "no_worse":
        yield "`No worse` is the result of a non-inferiority test."
    billed, private = comparison.billed_cost_per_solved_usd, comparison.cost_per_solved_usd
    if billed and private and dollars(billed.delta) != dollars(private.delta):
        change = "+" * (billed.delta > 0) + dollars(billed.delta)
        yield f"As billed, the change in cost per solved task is {change}."
    if comparison.cost_per_trial_usd and not comparison.cost_per_solved_usd:
        yield "Figures per solved task are undefined, since an arm solved none."
    spend = comparison.tokens_per_solved, comparison.cost_per_trial_usd, comparison.cost_per_solved_usd
    if comparison.test != "anytime-valid betting" and any(change and not change.ci for change in spend):
        which = "tasks" if comparison.tasks < MIN_TASKS_FOR_SPEND else "solved tasks"
        yield f"{UNDEFINED}: Too few {which} for an interval."
    for word, flips in (("Gained", comparison.gained), ("Lost", comparison.lost)):
        if flips:
            yield f"{word} on {plural(len(flips), 'task')}: {flips_text(flips, 5)}."
    if comparison.causes:
        yield causes_note(comparison.causes)
    yield from caveats(comparison.differences, comparison.left_out)
    if any(comparison.trials_not_counted):
        yield "Left out, trials with no verdict: {:,} of the baseline, {:,} of the candidate.".format(
            *comparison.trials_not_counted
        )
