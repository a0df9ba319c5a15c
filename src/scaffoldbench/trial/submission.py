"""Storing a submission in its trial's folder, and reading it back for grading."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from scaffoldbench.errors import InfraError, LastingInfraError
from scaffoldbench.grading.protocol import Submission, Verdict
from scaffoldbench.record.base import Record
from scaffoldbench.record.diagnosis import Flag
from scaffoldbench.record.folder import PATCH, TEST_OUTPUT, VERDICT, RunWriter
from scaffoldbench.record.trial import Trial


class _VerdictFile(Record):
    format_version: Literal[1] = 1
    resolved: bool
    reason: str
    seconds: float
    cause: str = ""
    first_error: str = ""
    flags: tuple[Flag, ...] | None = None


def save_submission(writer: RunWriter, folder: str, submission: Submission, seconds: float) -> None:
    """`seconds` is how long it took to collect, which is the grading time if it holds a verdict."""
    if submission.patch is not None or submission.verdict is None:
        writer.save(f"{folder}/{PATCH}", submission.patch or b"")
    if verdict := submission.verdict:
        writer.save(f"{folder}/{TEST_OUTPUT}", verdict.output)
        stored = _VerdictFile.model_validate(replace(verdict, seconds=seconds), from_attributes=True)
        writer.save(f"{folder}/{VERDICT}", stored.model_dump_json().encode() + b"\n")


def load_submission(run: Path, trial: Trial) -> tuple[Submission, float]:
    """The submission, and the seconds of grading that went into it."""
    patch_file, verdict_file, output_file = (trial.file(run, name) for name in (PATCH, VERDICT, TEST_OUTPUT))
    if not (patch_file or verdict_file):
        raise LastingInfraError(
            f"{run / str(trial.folder) / PATCH} is missing. Resume to run the trial again."
        )
    try:
        patch = patch_file.read_bytes() if patch_file else None
        if verdict_file is None:
            return Submission(patch), 0.0
        stored = _VerdictFile.model_validate_json(verdict_file.read_bytes())
        output = output_file.read_bytes() if output_file else b""
    except (OSError, ValidationError) as error:
        file = verdict_file or patch_file
        raise InfraError(f"{file} cannot be read. Delete it, and the trial runs again.") from error
    verdict = Verdict(**{name: value for name, value in stored if name != "format_version"}, output=output)
    return Submission(patch, verdict), stored.seconds


def has_submission(run: Path, trial: Trial) -> bool:
    return bool(trial.file(run, PATCH) or trial.file(run, VERDICT))


def can_be_graded_again(run: Path, trial: Trial) -> bool:
    """Whether its agent finished and left a patch. A verdict on the sandbox itself cannot be repeated."""
    return trial.is_finished and trial.file(run, PATCH) is not None and trial.file(run, VERDICT) is None
