"""The verdict of a trial that is graded in its own sandbox, kept on disk because it cannot be had again."""

from typing import Literal

from pydantic import ValidationError

from scaffoldbench.errors import InfraError
from scaffoldbench.grading.protocol import Verdict
from scaffoldbench.record.base import Record
from scaffoldbench.record.folder import TEST_OUTPUT, VERDICT, RunWriter


class KeptVerdict(Record):
    format_version: Literal[1] = 1
    resolved: bool
    reason: str
    seconds: float


def keep_verdict(writer: RunWriter, folder: str, verdict: Verdict, seconds: float) -> None:
    writer.save(f"{folder}/{TEST_OUTPUT}", verdict.output)
    kept = KeptVerdict(resolved=verdict.resolved, reason=verdict.reason, seconds=seconds)
    writer.save(f"{folder}/{VERDICT}", kept.model_dump_json().encode() + b"\n")


def kept_verdict(writer: RunWriter, folder: str) -> tuple[Verdict, float]:
    path = writer.path / folder / VERDICT
    try:
        kept = KeptVerdict.model_validate_json(path.read_bytes())
    except (OSError, ValidationError) as error:
        raise InfraError(f"{path} cannot be read. Delete it, and the trial runs again.") from error
    return Verdict(kept.resolved, reason=kept.reason), kept.seconds
