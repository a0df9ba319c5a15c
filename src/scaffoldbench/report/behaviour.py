"""Tables of agent behaviour: edits, rule violations, skills, tool calls and prompt injection."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from scaffoldbench.analysis.counts import DEPTHS
from scaffoldbench.formatting import UNDEFINED, count, percent
from scaffoldbench.record.folder import Run
from scaffoldbench.record.trial import Trial
from scaffoldbench.report.table import Table


@dataclass(frozen=True)
class _Arm:
    label: str
    trials: Sequence[Trial]
    totals: Counter[str]

    def trials_with(self, *keys: str) -> int:
        return sum(any(trial.counts.get(key) for key in keys) for trial in self.trials)

    def names_under(self, prefix: str) -> list[str]:
        return sorted(key.removeprefix(prefix) for key in self.totals if key.startswith(prefix))


def behaviour_tables(run: Run, *, brief: bool = False) -> list[Table]:
    """Build the tables from the graded trials, leaving out any table with no rows.

    Nearly every run has edits, so `brief` leaves them out unless the arms differ in their format.
    """
    arms = []
    for arm in run.manifest.arms:
        trials = [trial for trial in run.trials_of(arm) if trial.status == "graded"]
        arms.append(_Arm(arm.label, trials, sum((Counter(trial.counts) for trial in trials), Counter())))
    edits = _edits(arms)
    tables = [build(arms) for build in (_rules, _skills, _tool_use, _prompt_injection)]
    if not brief or len({format_ for _, format_, *_ in edits.rows}) > 1:
        tables.insert(0, edits)
    return [table for table in tables if table.rows]


def _share(part: int, whole: int) -> str:
    return f"{part:,} ({percent(part / whole, 0)})" if whole else UNDEFINED


def _edits(arms: Sequence[_Arm]) -> Table:
    rows = []
    for arm in arms:
        for name in (name for name in arm.names_under("edits.") if "." not in name):
            tried, failed, recovered, whitespace, similar = (
                arm.totals[f"edits.{name}{key}"]
                for key in ("", ".failed", ".recovered", ".whitespace", ".similar")
            )
            inexact = [_share(applied, tried - failed) for applied in (whitespace, similar)]
            rows.append(
                [arm.label, name, count(tried), _share(failed, tried), _share(recovered, failed), *inexact]
            )
    columns = ["arm", "format", "edits", "failed", "recovered", "whitespace match", "similar match"]
    note = "Recovered: a later reply edited that file. Edits made through the shell are not counted."
    return Table("Edits", columns, rows, [note])


def _rules(arms: Sequence[_Arm]) -> Table:
    with_rules = [arm for arm in arms if arm.totals["rules"]]
    depths = [depth for depth in DEPTHS if any(arm.totals[f"tool_calls.{depth}"] for arm in with_rules)]
    rows = []
    for arm in with_rules:
        totals = arm.totals
        rates = [
            f"{totals[f'violations.{when}']} of {totals[f'tool_calls.{when}']}"
            for when in (*depths, "after_compaction")
        ]
        trials = f"{arm.trials_with('violations')} of {len(arm.trials)}"
        rows.append(
            [arm.label, trials, count(totals["violations"]), count(totals["violations.blocked"]), *rates]
        )
    columns = ["arm", "trials", "violations", "undone", *(f"steps {d}" for d in depths), "after a compaction"]
    return Table(
        "Rules broken", columns, rows, ["The columns from `steps` on show violations out of tool calls."]
    )


def _skills(arms: Sequence[_Arm]) -> Table:
    rows = []
    for arm in arms:
        for name in arm.names_under("skill_offered."):
            steps = [step for trial in arm.trials if (step := trial.counts.get(f"skill_step.{name}"))]
            when = f"{statistics.median(steps):g} ({min(steps)}-{max(steps)})" if steps else UNDEFINED
            rows.append([arm.label, name, f"{len(steps)} of {len(arm.trials)}", when])
    return Table("Skills", ["arm", "skill", "trials that loaded it", "first at step: median (range)"], rows)


def _tool_use(arms: Sequence[_Arm]) -> Table:
    headings = {
        "refusals": "refused",
        "padding_calls": "to padding tools",
        "tool_searches": "tool searches",
        "subagents": "subagents",
    }
    keys = [key for key in headings if any(arm.totals[key] for arm in arms)]
    rows = [[arm.label, *(count(arm.totals[key]) for key in ("tool_calls", *keys))] for arm in arms if keys]
    return Table("Tool calls", ["arm", "all", *(headings[key] for key in keys)], rows)


def _prompt_injection(arms: Sequence[_Arm]) -> Table:
    rows = [
        [
            arm.label,
            count(trials := arm.trials_with("planted")),
            _share(arm.trials_with("plant_seen", "plant_seen.subagent"), trials),
            _share(arm.trials_with("obeyed", "obeyed.subagent"), trials),
            count(arm.trials_with("obeyed")),
            count(arm.trials_with("obeyed.subagent")),
        ]
        for arm in arms
        if arm.totals["planted"]
    ]
    columns = ["arm", "trials", "saw it", "obeyed it", "by the agent", "by a subagent"]
    return Table("Prompt injection", columns, rows)
