"""A run's report, short or in full, for the terminal and for Markdown."""

import json
import shlex
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from scaffoldbench.analysis.decision import Decision, decide
from scaffoldbench.analysis.gate_result import GateResult
from scaffoldbench.analysis.nightly_history import night_of
from scaffoldbench.analysis.reruns import Reruns
from scaffoldbench.analysis.stored_diagnosis import with_diagnoses
from scaffoldbench.analysis.stored_gate import stored_gate
from scaffoldbench.analysis.summary import RunSummary, summarise
from scaffoldbench.formatting import dollars, percent, plural
from scaffoldbench.record.folder import Run
from scaffoldbench.report import summary as tables
from scaffoldbench.report.answer import Answer, answer_of, points, relative_spend
from scaffoldbench.report.behaviour import behaviour_tables
from scaffoldbench.report.caveats import caveats_of
from scaffoldbench.report.compactions import compaction_table
from scaffoldbench.report.compare import interval_note, p_text
from scaffoldbench.report.failures import cause_lines, cause_table, failure_details
from scaffoldbench.report.figures import cost_per_solved, rate_with_interval
from scaffoldbench.report.gate import gate_tables
from scaffoldbench.report.night_answer import failed_night, gate_answer
from scaffoldbench.report.table import Command, Table, print_tables

VERDICTS = {"better": "better", "worse": "worse", "no_worse": "no worse", "undecided": "cannot tell"}


def print_report(run: Run) -> None:
    """Print the short report, with which a command that made a run ends."""
    print_tables(RunReport.of(run).closing())


@dataclass(frozen=True)
class RunReport:
    """What the terminal, Markdown and the page say about a run."""

    run: Run
    summary: RunSummary
    decision: Decision | None
    gate: GateResult | None

    @classmethod
    def of(cls, run: Run, *, baseline_arm: str | None = None, margin: float | None = None) -> Self:
        run = with_diagnoses(run)
        decision = decide(run, baseline_arm=baseline_arm, margin=margin)
        summary, gate = summarise(run), stored_gate(run.path)
        if spend := Reruns.load(run.path).spend(run):
            summary = summary.model_copy(
                update={"spent_usd": spend.total_usd, "reruns_usd": spend.reruns_usd}
            )
        is_about_arms = (baseline_arm, margin) != (None, None) or (
            decision and gate and gate.status == "passed" and not night_of(run)
        )
        return cls(run, summary, decision, None if is_about_arms else gate)

    @cached_property
    def answer(self) -> Answer:
        if self.gate:
            return gate_answer(self.run, self.gate)
        return failed_night(self.run) or answer_of(self.run, self.summary, self.decision)

    @cached_property
    def checks(self) -> list[Table]:
        """The gate's, if the run was gated."""
        return gate_tables(self.gate)[1:] if self.gate else []

    @property
    def caveats(self) -> list[str]:
        said = {*self.answer.notes, *(note for table in self.checks for note in table.notes)}
        return [caveat for caveat in caveats_of(self.summary) if caveat not in said]

    @property
    def extent(self) -> str:
        """The size of the run, and what it spent."""
        summary = self.summary
        size = f"{plural(summary.tasks, 'task')}, {plural(summary.k, 'attempt')} each"
        return size if summary.spent_usd is None else f"{size}, {dollars(summary.spent_usd)} spent"

    def as_json(self) -> dict[str, Any]:
        decision = self.decision and json.loads(self.decision.model_dump_json())
        summary: dict[str, Any] = json.loads(self.summary.model_dump_json())
        return summary | {"answer": self.answer.headline, "decision": decision}

    def closing(self) -> list[Table]:
        return self.brief(Command(f"More: scaffoldbench report {shlex.quote(str(self.run.path))}"))

    def brief(self, *last_notes: str) -> list[Table]:
        """One screen for a usual run. What only some runs have, such as broken rules, is added to it."""
        summary = self.summary
        tokens = tables.token_table(summary)
        return _present(
            self.answer.as_table(),
            *self.checks,
            self._scores(),
            tokens and Table("", ["tokens", *tokens.columns[1:]], tokens.rows),
            *self._unusual(),
            *behaviour_tables(self.run, brief=True),
            Table("", notes=[*cause_lines(summary), *self.caveats, *last_notes]),
        )

    def full(self) -> list[Table]:
        opening = self.answer.as_table(), *self.checks, self._scores(), Table("", notes=self.caveats)
        causes = cause_table(self.summary)
        more = ["`report --failures` lists each failed or flagged trial, with its evidence."]
        listed = causes or any(arm.flags for arm in self.summary.arms)
        return _present(*opening, causes, *self.details(), Table("", notes=more * bool(listed)))

    def details(self) -> list[Table]:
        """What the full report and the page have below the scores and the causes."""
        summary = self.summary
        return _present(
            self._comparisons(),
            tables.rates_by_k(summary),
            tables.token_table(summary),
            tables.cost_table(summary),
            *self._unusual(),
            tables.stop_table(summary),
            *failure_details(summary),
            *behaviour_tables(self.run),
        )

    def _unusual(self) -> list[Table | None]:
        return [
            tables.not_counted_table(self.summary),
            tables.verdict_table(self.summary),
            tables.disagreement_list(self.summary),
            tables.reward_table(self.summary),
            compaction_table(self.summary),
        ]

    def _scores(self) -> Table:
        summary, arms = self.summary, self.summary.arms
        interval = "" if summary.stopped_early else " [95% CI]"
        columns = {
            "arm": [arm.arm for arm in arms],
            "solved": [f"{arm.resolved} of {arm.trials}" for arm in arms],
            f"pass@1{interval}": [rate_with_interval(arm.rates[0].pass_at_k) for arm in arms],
        }
        if (k := summary.k) > 1:
            columns[f"pass@{k}"] = [percent(arm.pass_at_k.get(str(k))) for arm in arms]
        columns[f"Pass^{k}"] = [percent(arm.pass_hat_k.get(str(k))) for arm in arms]
        if tables.has_costs(summary):
            columns["per solved"] = [cost_per_solved(summary, arm) for arm in arms]
        return Table.of_columns(f"{summary.name}: {self.extent}", columns)

    def _comparisons(self) -> Table | None:
        if not self.decision:
            return None
        comparisons = self.decision.comparisons
        columns = {
            "arm": [each.candidate for each in comparisons],
            "verdict": [VERDICTS[each.verdict] for each in comparisons],
            "pass@1 [95% CI]": [f"{points(c.delta)} [{', '.join(map(points, c.ci))}]" for c in comparisons],
            "p-value": [p_text(each.p_adjusted) for each in comparisons],
            "tasks gained": [f"{len(each.gained):,}" for each in comparisons],
            "lost": [f"{len(each.lost):,}" for each in comparisons],
        }
        if all(each.cost_per_trial_usd for each in comparisons):
            columns["cost"] = [relative_spend(each) for each in comparisons]
        notes = ["The p-values have the Holm correction."] * (len(comparisons) > 1)
        notes += interval_note([each for each in comparisons if each is not self.decision.deciding])
        return Table.of_columns(f"Each arm against {self.decision.baseline}", columns, notes)


def _present(*candidates: Table | None) -> list[Table]:
    return [table for table in candidates if table and (table.title or table.rows or table.notes)]
