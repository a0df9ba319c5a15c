"""Working out which sources describe the same run, such as its logs, its predictions and its report."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from scaffoldbench.interop.imports.arms import home_of
from scaffoldbench.interop.imports.findings import Batch, Finding, Kind

# Two good systems agree on about nine verdicts in ten. Two accounts of one run agree on nearly all.
_AGREEMENT = 0.97
_VERDICT_LISTS = {Kind.RESULTS_BY_TASK, Kind.RUN_REPORT}


@dataclass
class SourceRun:
    """One pass of one system over the tasks, with at most one batch of each kind."""

    batches: list[Batch] = field(default_factory=list)
    by_task: dict[str, list[Finding]] = field(default_factory=dict)
    """The findings that are believed most come first."""

    def add(self, batch: Batch) -> None:
        self.batches.append(batch)
        for finding in batch.findings:
            self.by_task.setdefault(finding.task_id, []).append(finding)

    @property
    def kinds(self) -> set[Kind]:
        return {batch.kind for batch in self.batches}


class _Evidence(NamedTuple):
    """That a batch describes a run. The stronger signs come first, so that more compares as greater."""

    same_run_id: bool
    agrees: bool
    same_name: bool
    agreements: int
    closeness: int


def match(batches: Sequence[Batch], named: Collection[Path], *, one_arm: bool) -> list[SourceRun]:
    """`named` is what the user named. With `one_arm`, the user has said that names do not matter."""
    runs: list[SourceRun] = []
    for kind in sorted({batch.kind for batch in batches}):
        waiting = dict(enumerate(batch for batch in batches if batch.kind is kind))
        pairs = [
            (evidence, index, run)
            for index, batch in waiting.items()
            for run in runs
            if (evidence := _evidence(batch, run, batch.path in named, one_arm))
        ]
        pairs.sort(key=lambda pair: pair[0], reverse=True)
        for _, index, run in pairs:
            if index in waiting and kind not in run.kinds:
                agreeing = [other for evidence, own, other in pairs if own == index and evidence.agrees]
                _share_out(waiting.pop(index), run, agreeing)
        for batch in waiting.values():
            runs.append(SourceRun())
            runs[-1].add(batch)
    return runs


def _share_out(batch: Batch, best: SourceRun, others: Sequence[SourceRun]) -> None:
    """Add the batch to its run. Where that was graded in shards, each shard gets its own tasks."""
    findings = list(batch.findings)
    for shard in others:
        own = [finding for finding in findings if finding.task_id in shard.by_task]
        is_shard = shard is not best and best.by_task.keys().isdisjoint(shard.by_task)
        if own and is_shard and not batch.run and not batch.others_failed and batch.kind not in shard.kinds:
            findings = [finding for finding in findings if finding.task_id not in shard.by_task]
            shard.add(replace(batch, findings=own, warnings=()))
    best.add(replace(batch, findings=findings))


def _evidence(batch: Batch, run: SourceRun, is_named: bool, one_arm: bool) -> _Evidence | None:
    """`None` if there is too little."""
    if Kind.WHOLE in run.kinds:
        return None
    run_ids = {other.run for other in run.batches if other.run}
    if batch.run and run_ids and batch.run not in run_ids:
        return None
    patches, verdicts = list(_same_patches(batch, run)), list(_same_verdicts(batch, run))
    compared = patches + verdicts
    names = {name for other in run.batches for name in other.names}
    home, homes = home_of(batch.path), [home_of(other.path) for other in run.batches]
    evidence = _Evidence(
        same_run_id=batch.run in run_ids,
        agrees=sum(compared) >= _AGREEMENT * len(compared),
        same_name=one_arm or not names.isdisjoint(batch.names),
        agreements=sum(compared),
        closeness=max(len(set(home.parents) & set(other.parents)) + (home == other) for other in homes),
    )
    # The harness does not grade a task again when its prediction changes, so those two can disagree.
    if evidence.same_run_id or (evidence.same_name and (evidence.agrees or batch.kind is Kind.PREDICTIONS)):
        return evidence
    if not evidence.agrees:
        return None
    shares_tasks = any(finding.task_id in run.by_task for finding in batch.findings)
    is_nested = any(home.is_relative_to(other) or other.is_relative_to(home) for other in homes)
    if batch.names and names:
        # SWE-agent's predictions are named for their folder, and not for the model.
        is_beside = run.kinds == {Kind.TRAJECTORIES} and home in homes
        return (
            evidence
            if is_beside or (batch.kind not in _VERDICT_LISTS and _shares_a_patch(batch, run))
            else None
        )
    is_asked_for = is_named and run.kinds.isdisjoint(_VERDICT_LISTS)
    return evidence if home in homes or (shares_tasks and (is_nested or is_asked_for)) else None


def _pairs(batch: Batch, run: SourceRun) -> Iterator[tuple[Finding, Finding]]:
    return ((own, other) for own in batch.findings for other in run.by_task.get(own.task_id, ()))


def _same_patches(batch: Batch, run: SourceRun) -> Iterator[bool]:
    for own, other in _pairs(batch, run):
        if own.patch is not None and other.patch is not None:
            yield same_patch(own.patch, other.patch)


def _shares_a_patch(batch: Batch, run: SourceRun) -> bool:
    return any(own.patch and other.patch for own, other in _pairs(batch, run))


def _same_verdicts(batch: Batch, run: SourceRun) -> Iterator[bool]:
    for own, other in _pairs(batch, run):
        if None not in (verdicts := (_published(own), _published(other))):
            yield verdicts[0] == verdicts[1]


def _published(finding: Finding) -> bool | None:
    if (outcome := finding.outcome) is None:
        return None
    return outcome.resolved if outcome.resolved_official is None else outcome.resolved_official


def same_patch(one: bytes, other: bytes) -> bool:
    return one == other or one.split() == other.split()
