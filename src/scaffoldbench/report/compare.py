"""Formats comparisons of arms as tables, for the `compare` command."""

from collections.abc import Callable, Iterator, Sequence

from scaffoldbench.analysis.compare import Comparison, Comparisons, MetricChange, Test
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
    if result.arms_left_out:
        tables.append(Table("Arms left out", notes=result.arms_left_out))
    return tables


def p_text(p_value: float | None) -> str:
    if p_value is None:
        return UNDEFINED
    return "<0.0001" if p_value < 0.0001 else f"{p_value:.4f}"


def flips_text(flips: Sequence[Flip], limit: int = 10) -> str:
    """List the tasks whose results changed, with solved/attempts where there were several attempts."""

    def words(flip: Flip) -> str:
        if flip.baseline[1] == flip.candidate[1] == 1:
            return flip.task_id
        return "{} ({}/{} -> {}/{})".format(flip.task_id, *flip.baseline, *flip.candidate)

    return some([words(flip) for flip in flips], limit)


def causes_note(changes: Sequence[CauseChange]) -> str:
    listed = ", ".join(f"{change.cause} {change.delta * 100:+.1f}" for change in changes)
    return f"Change in failures by cause, in points: {listed}."


def caveats(differences: Sequence[str], left_out: Sequence[LeftOut]) -> Iterator[str]:
    """Yield notes on the other settings that differed, and on the tasks that were left out."""
    if differences:
        yield f"What else differed: {some(differences, _DIFFERENCES_SHOWN)}."
    for item in left_out:
        yield f"Left out, {plural(len(item.tasks), 'task')} ({item.why}): {some(item.tasks, 5)}."


def _table(comparison: Comparison, comparisons: int) -> Table:
    is_private = comparison.cost_basis == "private_cost"
    measures: list[tuple[str, MetricChange | None, Callable[[float], str]]] = [
        ("pass@1", comparison.pass_at_1, percent),
        (f"Pass^{comparison.k}", comparison.pass_hat_k, percent),
        ("tokens per solved", comparison.tokens_per_solved, count),
        ("cost per trial", comparison.cost_per_trial_usd, dollars),
        ("cost per solved", comparison.cost_per_solved_usd, dollars),
        ("  as billed", comparison.billed_cost_per_solved_usd if is_private else None, dollars),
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


def _notes(comparison: Comparison, comparisons: int) -> Iterator[str]:
    yield comparison.conclusion
    yield from (f"Warning: {warning}" for warning in comparison.warnings)
    holm = f"; {p_text(comparison.p_adjusted)} after the Holm correction for {comparisons} comparisons"
    test = _TEST_NAMES[comparison.test]
    yield f"p-value of the {test}: {p_text(comparison.p_value)}{holm * (comparisons > 1)}."
    if comparison.verdict in ("better", "worse") and comparison.ci[0] < 0 < comparison.ci[1]:
        yield "The confidence interval still includes 0, because it is more conservative than the test."
    if comparison.verdict == "no_worse":
        yield "`No worse` is the result of a non-inferiority test."
    yield from harness_check_note(comparison.built_in_models)
    if comparison.cost_basis == "private_cost":
        yield "Costs assume a private prompt cache for each trial, except in the row `as billed`."
    elif comparison.cost_basis == "cost":
        yield "Costs are as billed, since the cost with a private cache is not known for every trial."
    elif comparison.tokens_per_solved and not comparison.built_in_models:
        yield "Cost is not compared: it is unknown or zero."
    if comparison.usage_estimated:
        yield ESTIMATED
    if comparison.cache_rate_guessed:
        yield from guessed_rate_note([f"{comparison.candidate} against {comparison.baseline}"])
    if comparison.cost_per_trial_usd and not comparison.cost_per_solved_usd:
        yield "Figures per solved task are undefined, since an arm solved none."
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
