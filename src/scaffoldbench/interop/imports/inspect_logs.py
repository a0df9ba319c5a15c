"""Inspect's logs, as `.eval` or `.json`: a trial for each sample and epoch that was planned."""

import math
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import Field

from scaffoldbench.config import validate
from scaffoldbench.errors import InputError
from scaffoldbench.formatting import plural, some
from scaffoldbench.grading.results import EMPTY_PATCH
from scaffoldbench.interop.imports.arms import agent_arm
from scaffoldbench.interop.imports.atif import ForeignModel
from scaffoldbench.interop.imports.findings import (
    Batch,
    Finding,
    Kind,
    Outcome,
    by_rewards,
    infra_error,
)
from scaffoldbench.interop.imports.inspect_archive import HEADERS, read_member
from scaffoldbench.interop.imports.inspect_samples import Id, Sample, Score, with_work
from scaffoldbench.interop.imports.rows import read_json
from scaffoldbench.record.manifest import ArmInfo
from scaffoldbench.record.trial import INTERRUPTED

MAX_PLANNED_TRIALS = 1_000_000

_GRADES = {"c": 1.0, "p": 0.5, "i": 0.0, "n": 0.0, "yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_STOPS = {
    "message": "max_steps",
    "turn": "max_steps",
    "token": "max_tokens",
    "time": "max_time",
    "working": "max_time",
    "cost": "max_cost",
    "context": "context_overflow",
}


class _Dataset(ForeignModel):
    sample_ids: list[Id] = Field(default_factory=list)


class _Config(ForeignModel):
    epochs: int = Field(default=1, ge=1)


class _Eval(ForeignModel):
    task: str
    task_id: str = ""
    created: str = ""
    solver: str = ""
    model: str = ""
    dataset: _Dataset = _Dataset()
    config: _Config = _Config()


class _Headline(ForeignModel):
    scorer: str = ""


class _Results(ForeignModel):
    total_samples: int = 0
    headline: _Headline = _Headline()


class _ReducedScore(Score):
    sample_id: Id


class _Reduction(ForeignModel):
    scorer: str
    samples: list[_ReducedScore]


class _Header(ForeignModel):
    eval: _Eval
    results: _Results = _Results()
    reductions: list[_Reduction] = Field(default_factory=list)


def is_log(data: object) -> bool:
    return isinstance(data, dict) and isinstance(data.get("eval"), dict) and "task" in data["eval"]


def read(paths: Sequence[Path]) -> Iterator[Batch]:
    """A retry keeps the task's id and the samples that were done, so only its newest log is used."""
    newest: dict[object, tuple[str, Batch]] = {}
    for path in paths:
        parts = _parts(path)
        header = validate(_Header, next(parts)[1], path)
        batch = _batch(path, header, (validate(Sample, data, place) for place, data in parts))
        key = (header.eval.task_id, header.eval.model) if header.eval.task_id else path
        if key not in newest or header.eval.created >= newest[key][0]:
            newest[key] = header.eval.created, batch
    return (batch for _, batch in newest.values())


def _parts(path: Path) -> Iterator[tuple[str, Any]]:
    """The header and then each sample, with its place for messages."""
    if not zipfile.is_zipfile(path):
        data = read_json(path)
        yield str(path), data
        samples = data.get("samples")
        for number, sample in enumerate(samples if isinstance(samples, list) else (), 1):
            yield f"{path}, sample {number}", sample
        return
    with zipfile.ZipFile(path) as archive:
        names = dict.fromkeys(archive.namelist())
        header = read_member(archive, next(name for name in HEADERS if name in names), path)
        if isinstance(header, dict) and "reductions.json" in names:
            header["reductions"] = read_member(archive, "reductions.json", path)
        yield str(path), header
        for name in names:
            if name.startswith("samples/") and name.endswith(".json"):
                yield f"{path}, {name}", read_member(archive, name, path)


def _batch(path: Path, header: _Header, samples: Iterator[Sample]) -> Batch:
    spec = header.eval
    if len(spec.dataset.sample_ids) * spec.config.epochs > MAX_PLANNED_TRIALS:
        raise InputError(f"{path} plans over {MAX_PLANNED_TRIALS:,} trials. Give its results as a table.")
    arm = agent_arm(spec.solver or spec.task, spec.model)
    found = {(s.id, s.epoch): _finding(s, arm, header, path) for s in samples}
    found = found or {(s.id, s.epoch): _finding(s, arm, header, path) for s in _from_scores(header, path)}
    planned = [
        (task, epoch) for task in spec.dataset.sample_ids for epoch in range(1, spec.config.epochs + 1)
    ]
    absent = [key for key in planned if key not in found]
    found |= {key: Finding(key[0], arm, facts={"stop": INTERRUPTED}) for key in absent}
    warnings = []
    if missing := len(absent) or max(0, header.results.total_samples - len(found)):
        ids = list(dict.fromkeys(task for task, _ in absent))
        warnings.append(
            f"{path.name} has no result for {plural(missing, 'planned trial')}{f': {some(ids)}' * bool(ids)}."
        )
    order = {task: index for index, task in enumerate(spec.dataset.sample_ids)}
    keys = sorted(found, key=lambda key: (order.get(key[0], len(order)), key))
    return Batch(Kind.WHOLE, path, [found[key] for key in keys], warnings=warnings)


def _from_scores(header: _Header, path: Path) -> list[Sample]:
    """A log that was written without its samples still has their scores, reduced over the epochs."""
    if header.reductions and header.eval.config.epochs > 1:
        raise InputError(
            f"{path} is an Inspect log without its samples, so its epochs cannot be told apart. "
            "Run it again without --no-log-samples."
        )
    scores: dict[str, dict[str, Score]] = {}
    for reduction in header.reductions:
        for score in reduction.samples:
            scores.setdefault(score.sample_id, {})[reduction.scorer] = score
    return [Sample(id=task, scores=own) for task, own in scores.items()]


def _finding(sample: Sample, arm: ArmInfo, header: _Header, path: Path) -> Finding:
    """The headline scorer decides, or else the first."""
    scorer = header.results.headline.scorer
    scorer = scorer if scorer in sample.scores else next(iter(sample.scores), "")
    score = sample.scores.get(scorer)
    patch = score.metadata.get("model_patch") if score else None
    outcome = _outcome(scorer, score, f"{path}, sample `{sample.id}`") if score else None
    stop = _STOPS.get(sample.limit.type, "limit") if sample.limit else "done"
    if outcome and not outcome.resolved and isinstance(patch, str) and not patch.strip():
        outcome = Outcome("graded", False, reason=EMPTY_PATCH)
    if sample.error and sample.error.message.startswith("CancelledError"):
        outcome, stop = None, INTERRUPTED
    elif sample.error and outcome:  # the evaluation asked for such samples to be scored
        stop = "agent_failed"
    elif sample.error:
        outcome = infra_error(sample.error.message[:500] or "Inspect reports an error.")
    finding = Finding(
        sample.id,
        arm,
        outcome=outcome,
        facts={"stop": stop},
        patch=patch.encode(errors="replace") if isinstance(patch, str) else None,
    )
    return with_work(finding, sample, header.eval.model, path)


def _outcome(scorer: str, score: Score, place: str) -> Outcome | None:
    values: Mapping[str, Any] = score.value if isinstance(score.value, dict) else {scorer: score.value}
    rewards = {name: _number(value, name, place) for name, value in values.items()}
    # NaN is Inspect's mark of a sample that was not scored.
    return None if all(map(math.isnan, rewards.values())) else by_rewards(rewards)


def _number(value: Any, name: str, place: str) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        return math.nan if value is None else float(_GRADES.get(str(value).lower(), value))
    raise InputError(
        f"{place}: the score `{name}` is {value!r:.60}, which is neither a pass nor a failure. "
        "Give the results as a table."
    )
