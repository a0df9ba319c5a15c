"""Formats the audit's advice as tables."""

from collections.abc import Sequence

from scaffoldbench.analysis.audit.metrics import ArmAudit, Audit, Cleanup
from scaffoldbench.formatting import UNDEFINED, count, dollars, percent, plural, some
from scaffoldbench.record.folder import Run
from scaffoldbench.report.table import Command, Table, harness_check_note

_PER_ARM = 4
_OVERALL = 3
_COLUMNS = ("", "arm", "change", "net saving", "of its cost", "input tokens saved")
_METHOD = (
    "Each saving is net of the prompt cache, and of fetching again what the agent went on to use. It holds "
    "the agent's other actions fixed, so only a run shows what the change does to the score. Savings overlap."
)
_BY_HAND = (
    "To test a change that has no command here, make it, run the same tasks again, and give both runs to "
    "`scaffoldbench compare`."
)

Piece = tuple[ArmAudit, Cleanup]


def advice_table(audit: Audit) -> Table:
    pieces = [(arm, cleanup) for arm in audit.arms for cleanup in arm.cleanups[:_PER_ARM]]
    notes = []
    if without := [arm.arm for arm in audit.arms if not arm.cleanups]:
        notes.append(f"{some(without)}: no change was found that would save enough to matter.")
    if others := [arm.arm for arm in audit.arms if not arm.own_loop]:
        notes.append(
            f"{some(others)}: the agent keeps its own history, so no compaction is advised. If you can "
            "change its code, `scaffoldbench whatif` prices the strategies."
        )
    if not pieces:
        return Table("Advice", notes=notes)
    if any(len(arm.cleanups) > _PER_ARM for arm in audit.arms):
        notes.append(f"Only the best {_PER_ARM} of each arm are shown. --json has them all.")
    return _table("Advice, best first", pieces, notes)


def best_advice_table(audit: Audit, run: Run) -> Table | None:
    """The best few pieces over all the arms. The audit may be of a sample of the run's trials."""
    sizes = {arm.label: sum(bool(trial.folder) for trial in run.trials_of(arm)) for arm in run.manifest.arms}
    whole = {arm.arm: sizes[arm.arm] if audit.is_sample else arm.trials for arm in audit.arms}
    pieces = [
        (arm, _scaled(each, whole[arm.arm] / arm.trials)) for arm in audit.arms for each in arm.cleanups
    ]
    pieces.sort(key=lambda piece: (-(piece[1].cost_usd or 0), -piece[1].share))
    # The same change to a second arm says less than another change does.
    first = {cleanup.action: (arm, cleanup) for arm, cleanup in reversed(pieces)}
    best = [piece for piece in pieces if first[piece[1].action][1] is piece[1]][:_OVERALL]
    if not best:
        return None
    shown = {arm.arm for arm, _ in best}
    notes = harness_check_note(
        [a.model for a in run.manifest.arms if a.label in shown and not a.measures_model]
    )
    if audit.is_sample and len(audit.arms) < sum(map(bool, sizes.values())):
        notes.append(
            f"Only {plural(len(audit.arms), 'arm')} were read. `scaffoldbench audit` reads them all."
        )
    best = [(arm.model_copy(update={"trials": whole[arm.arm]}), cleanup) for arm, cleanup in best]
    return _table("What would save the most", best, notes)


def _scaled(cleanup: Cleanup, factor: float) -> Cleanup:
    cost = cleanup.cost_usd and cleanup.cost_usd * factor
    return cleanup.model_copy(update={"tokens": round(cleanup.tokens * factor), "cost_usd": cost})


def _table(title: str, pieces: Sequence[Piece], last_notes: Sequence[str]) -> Table:
    rows, notes = [], []
    for number, (arm, cleanup) in enumerate(pieces, 1):
        about = "~" * (cleanup.trials < arm.trials)
        money = about + dollars(cleanup.cost_usd) if cleanup.cost_usd else UNDEFINED
        saved = about + percent(cleanup.share), about + count(cleanup.tokens)
        rows.append([str(number), arm.arm, cleanup.action, money, *saved])
        sample = f" Estimated from {cleanup.trials:,} of {arm.trials:,} trials." if about else ""
        if cleanup.command:
            notes += [f"{number}. Risk: {cleanup.risk}{sample} To test it:", Command(cleanup.command)]
        else:
            notes.append(f"{number}. Risk: {cleanup.risk}{sample}{_setting(cleanup)}")
    if not all(cleanup.command for _, cleanup in pieces):
        notes.append(_BY_HAND)
    if not all(cleanup.cost_usd for _, cleanup in pieces):
        notes.append(
            "Where a model has no price, tokens are weighed at the usual ratios of cache and output rates."
        )
    return Table(title, _COLUMNS, rows, [*notes, _METHOD, *last_notes])


def _setting(cleanup: Cleanup) -> str:
    """For advice whose command cannot be given, as when the scaffold's file is not in this project."""
    for owner, parameters in ("scaffold", cleanup.scaffold_parameters), ("model", cleanup.model_parameters):
        if parameters:
            return f" Add `{''.join(f':{k}={v}' for k, v in parameters.items())}` to the {owner}'s name."
    return ""
