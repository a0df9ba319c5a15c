"""Harbor jobs: a trial for each `result.json`, with its trajectory if it has one."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import Field, NonNegativeInt

from scaffoldbench.config import validate
from scaffoldbench.errors import InputError
from scaffoldbench.files import read_bytes
from scaffoldbench.formatting import plural, some
from scaffoldbench.grading.results import MAX_LOG_BYTES
from scaffoldbench.interop.imports.arms import agent_arm, commonest
from scaffoldbench.interop.imports.atif import AtifReader, ForeignModel
from scaffoldbench.interop.imports.findings import (
    TIMED_OUT,
    Batch,
    Finding,
    Kind,
    Outcome,
    by_rewards,
    infra_error,
    is_provider_fault,
)
from scaffoldbench.interop.imports.rows import read_json
from scaffoldbench.interop.imports.totals import with_totals, with_trace
from scaffoldbench.interop.imports.transcriber import Transcriber
from scaffoldbench.record.manifest import ArmInfo
from scaffoldbench.record.trace import TraceWriter
from scaffoldbench.record.trial import INTERRUPTED
from scaffoldbench.record.usage import split_prompt, total_cost, total_usage

_RESULT, _CONFIG = "result.json", "config.json"
# Harbor records only an exception's name. These end a trial that counts, as they do in a run of ours.
_STOPS = {
    "AgentTimeout": "max_time",
    "Context(Window|Length)Exceeded": "context_overflow",
    "Output(Token|Length)Exceeded": "max_tokens",
    "Refusal|ContentPolicy": "refusal",
    "NonZeroAgentExitCode": "agent_failed",
}
_NO_REWARD = {"VerifierTimeout": TIMED_OUT, "RewardFile|VerifierOutput": "there is no reward"}


class _Policy(ForeignModel):
    has_valid_reward: bool = True


class _Exception(ForeignModel):
    exception_type: str
    exception_message: str = ""
    policy: _Policy | None = None

    def named(self, table: dict[str, str]) -> str:
        return next((value for name, value in table.items() if re.search(name, self.exception_type)), "")

    @property
    def spoils_reward(self) -> bool:
        """Earlier releases of Harbor record no policy."""
        return not self.policy.has_valid_reward if self.policy else is_provider_fault(self.exception_type)


class _Totals(ForeignModel):
    n_input_tokens: NonNegativeInt = 0
    n_cache_tokens: NonNegativeInt = 0
    n_output_tokens: NonNegativeInt = 0
    cost_usd: float | None = Field(default=None, ge=0, allow_inf_nan=False)


class _Rewards(ForeignModel):
    rewards: dict[str, float] = Field(default_factory=dict)


class _Step(ForeignModel):
    step_name: str = ""
    agent_result: _Totals | None = None
    exception_info: _Exception | None = None


class _Model(ForeignModel):
    name: str
    provider: str = ""


class _Agent(ForeignModel):
    name: str = ""
    model_name: str = ""
    model_info: _Model | None = None


class _Task(ForeignModel):
    name: str = ""
    path: str = ""


class _Config(ForeignModel):
    task: _Task = _Task()
    agent: _Agent = _Agent()


class _Result(_Step):
    task_name: str
    trial_name: str = ""
    config: _Config = _Config()
    agent_info: _Agent = _Agent()
    verifier_result: _Rewards = _Rewards()
    step_results: list[_Step] = Field(default_factory=list)


class _Eval(ForeignModel):
    reward_stats: dict[str, dict[str, list[str]]] = Field(default_factory=dict)
    exception_stats: dict[str, list[str]] = Field(default_factory=dict)


class _Stats(ForeignModel):
    evals: dict[str, _Eval] = Field(default_factory=dict)


class _Job(ForeignModel):
    n_total_trials: NonNegativeInt
    stats: _Stats = _Stats()
    trial_results: list[_Result] = Field(default_factory=list)


def is_job(data: object) -> bool:
    return isinstance(data, dict) and "n_total_trials" in data


def is_trial(data: object) -> bool:
    parts = {"trial_name", "verifier_result", "exception_info", "agent_info", "agent_result"}
    return isinstance(data, dict) and "task_name" in data and not parts.isdisjoint(data)


def trial_record(folder: Path) -> Path | None:
    """If this is a trial's folder, its result or, if it never finished, its configuration."""
    result, config = _peek(folder / _RESULT), _peek(folder / _CONFIG)
    if is_trial(result) or ("task_name" in result and (folder / "agent").is_dir()):
        return folder / _RESULT
    return folder / _CONFIG if {"task", "trial_name"} <= config.keys() else None


def trial_record_of(trajectory: Path) -> Path | None:
    folder = trajectory.resolve().parent
    return trial_record(folder.parent) if folder.name == "agent" else None


def read(jobs: Sequence[Path], trials: Sequence[Path]) -> Iterator[Batch]:
    by_job: defaultdict[Path, set[Path]] = defaultdict(set)
    summaries = {path.resolve().parent: validate(_Job, read_json(path), path) for path in jobs}
    for folder in summaries:
        by_job[folder] |= {record for inner in folder.iterdir() if (record := trial_record(inner))}
    for record in trials:
        by_job[record.resolve().parent.parent].add(record.resolve())
    for folder, records in by_job.items():
        yield _job(folder, sorted(records), summaries.get(folder))


def _peek(file: Path) -> dict[str, Any]:
    try:
        data = read_json(file) if file.is_file() else None
    except InputError:
        return {}
    return data if isinstance(data, dict) else {}


def _job(folder: Path, records: Sequence[Path], job: _Job | None) -> Batch:
    warnings: list[str] = []
    findings, names = [], {record.parent.name for record in records}
    for record in records:
        if record.name == _CONFIG:
            findings.append(_unfinished(record, warnings))
        else:
            result = validate(_Result, read_json(record), record)
            findings.append(_finding(result, record.parent, warnings))
            names.add(result.trial_name)
    for result in job.trial_results if job else ():
        if result.trial_name not in names:
            findings.append(_finding(result, None, warnings))
            names.add(result.trial_name)
    if unfinished := [record.parent.name for record in records if record.name == _CONFIG]:
        warnings.append(
            f"These Harbor trials have no readable {_RESULT}, and are ungraded: {some(unfinished)}."
        )
    if job and not findings:
        raise InputError(f"{folder} has a Harbor job's summary and none of its trials. Copy the whole job.")
    if job and (missing := job.n_total_trials - len(findings)) > 0:
        absent = sorted(set(_trial_names(job)) - names)
        warnings.append(
            f"The Harbor job {folder.name} has no result for {missing:,} of its "
            f"{plural(job.n_total_trials, 'trial')}{f': {some(absent)}' * bool(absent)}."
        )
    usual = commonest([finding.arm for finding in findings if finding.arm] or [agent_arm(folder.name, "")])
    return Batch(Kind.WHOLE, folder, [replace(f, arm=f.arm or usual) for f in findings], warnings=warnings)


def _trial_names(job: _Job) -> Iterator[str]:
    for stats in job.stats.evals.values():
        for lists in (stats.exception_stats, *stats.reward_stats.values()):
            yield from (name for names in lists.values() for name in names)


def _unfinished(path: Path, warnings: list[str]) -> Finding:
    config = validate(_Config, read_json(path), path)
    task_id = config.task.name or PurePosixPath(config.task.path.replace("\\", "/")).name or path.parent.name
    arm = agent_arm(config.agent.name, config.agent.model_name) if config.agent.name else None
    finding = Finding(task_id, arm, facts={"stop": INTERRUPTED})
    return _with_trajectories(finding, [path.parent], warnings)


def _finding(result: _Result, folder: Path | None, warnings: list[str]) -> Finding:
    parts = [result, *result.step_results]
    errors = [part.exception_info for part in parts if part.exception_info]
    stop = next(filter(None, (error.named(_STOPS) for error in errors)), "done")
    if any(error.exception_type == "CancelledError" for error in errors):
        finding = Finding(result.task_name, _arm(result), facts={"stop": INTERRUPTED})
    else:
        outcome = _outcome(result.verifier_result.rewards, errors)
        finding = Finding(result.task_name, _arm(result), outcome=outcome, facts={"stop": stop})
    if folder:
        folders = [folder, *(folder / "steps" / Path(step.step_name).name for step in result.step_results)]
        logs = [file for each in folders if (file := each / "verifier" / "test-stdout.txt").is_file()]
        output = b"".join(read_bytes(file, limit=MAX_LOG_BYTES) for file in logs) if logs else None
        finding = _with_trajectories(replace(finding, test_output=output), folders, warnings)
    totals = (
        [result.agent_result] if result.agent_result else [p.agent_result for p in parts if p.agent_result]
    )
    usage = total_usage(
        split_prompt(t.n_input_tokens, t.n_cache_tokens, 0, t.n_output_tokens) for t in totals
    )
    return with_totals(finding, usage, total_cost(each.cost_usd for each in totals))


def _outcome(rewards: dict[str, float], errors: Sequence[_Exception]) -> Outcome | None:
    for error in errors:
        counts = error.named(_STOPS) or error.named(_NO_REWARD)
        if not counts and (error.spoils_reward or not rewards):
            return infra_error(f"{error.exception_type}: {error.exception_message[:500]}".removesuffix(": "))
    if rewards:
        return by_rewards(rewards)
    if not errors:
        return None
    reason = next(filter(None, (error.named(_NO_REWARD) for error in errors)), "there is no reward")
    return Outcome("graded", False, reason=f"{reason} ({errors[-1].exception_type})")


def _arm(result: _Result) -> ArmInfo | None:
    info, config = result.agent_info, result.config.agent
    model = (
        "/".join(filter(None, (info.model_info.provider, info.model_info.name))) if info.model_info else ""
    )
    name = info.name or config.name
    return agent_arm(name, model or config.model_name) if name else None


def _with_trajectories(finding: Finding, folders: Sequence[Path], warnings: list[str]) -> Finding:
    """A damaged trajectory costs the trial its trace, and not its verdict."""
    files = [file for folder in folders for file in sorted(folder.glob("agent/trajectory.json*"))[:1]]
    files = [file for file in files if file.suffix in (".json", ".gz")]
    if not files:
        return finding
    transcriber = Transcriber(TraceWriter())
    try:
        for file in files:
            if transcriber.started:
                transcriber.compact(replace=True)
            (reader := AtifReader(file)).transcribe(transcriber)
    except InputError as error:
        warnings.append(f"Imported without its trace: {error}")
        return finding
    arm = finding.arm or agent_arm(reader.root.agent.name, reader.root.model)
    return with_trace(replace(finding, arm=arm), transcriber)
