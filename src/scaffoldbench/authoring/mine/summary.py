"""Formats the results of `tasks mine` as tables and JSON."""

import shlex
from collections import Counter
from collections.abc import Sequence
from typing import Any

from scaffoldbench.authoring.mine.log import LOG, OUTCOME_DESCRIPTIONS, RESCUES, MiningEntry, Outcome
from scaffoldbench.authoring.mine.suite import MinedSuite
from scaffoldbench.formatting import dollars, plural
from scaffoldbench.record.usage import total_cost
from scaffoldbench.report.table import Table
from scaffoldbench.task.flagged import FLAGGED


def describe_mining(suite: MinedSuite, seen: Sequence[MiningEntry], seconds: float) -> dict[str, Any]:
    return {
        "tasks": [entry.task for entry in seen if suite.has_task(entry.task)],
        "seconds": round(seconds, 1),
        "commits": [entry.model_dump(mode="json") for entry in seen],
    }


def mining_tables(suite: MinedSuite, seen: Sequence[MiningEntry], seconds: float) -> list[Table]:
    tasks = [entry for entry in seen if suite.has_task(entry.task)]
    counts = Counter(entry.outcome for entry in seen)
    notes = [
        f"{plural(len(tasks), 'task')} from {plural(len(seen), 'commit')}, in {seconds:,.0f} s. "
        f"{suite.folder / LOG} has the outcome of each commit."
    ]
    if tokens := sum(entry.usage.total for entry in seen):
        cost = dollars(total_cost(entry.cost_usd for entry in seen))
        notes.append(f"Writing their statements took {plural(tokens, 'token')}, and cost {cost}.")
    if flagged := sum(bool(entry.flags) for entry in tasks):
        notes.append(
            f"Flagged: {flagged}, for the reasons in {suite.folder / FLAGGED}. To use one, reword its "
            "problem_statement.md and delete its line there."
        )
    if tasks:
        which, parameter = ("the others", ":flagged=false") if 0 < flagged < len(tasks) else ("them", "")
        spec = shlex.quote(f"{suite.folder}{parameter}")
        notes.append(f"Run {which} with: scaffoldbench run --tasks {spec}")
    rows = [[entry.task, entry.subject, _flag_kinds(entry.flags)] for entry in tasks]
    outcomes = [
        [OUTCOME_DESCRIPTIONS[outcome], f"{number:,}", _commonest_rescue(outcome, seen)]
        for outcome, number in counts.most_common()
    ]
    return [
        *([Table("Tasks", ["task", "commit", "flags"], rows)] if rows else []),
        Table("Commits", ["a commit that", "commits", "what would rescue most"], outcomes, notes),
    ]


def _commonest_rescue(outcome: Outcome, seen: Sequence[MiningEntry]) -> str:
    rescues = Counter(entry.rescue for entry in seen if entry.outcome == outcome)
    rescue, number = rescues.most_common(1)[0]
    return rescue if 2 * number > rescues.total() else RESCUES.get(outcome, "")


def _flag_kinds(flags: Sequence[str]) -> str:
    return "; ".join(dict.fromkeys(flag.partition(":")[0] for flag in flags))
