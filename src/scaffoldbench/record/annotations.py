"""Labels and notes that a user attaches to trials. They have a file of their own, beside the results."""

from contextlib import closing

from pydantic import Field

from scaffoldbench.record.base import Record
from scaffoldbench.record.folder import Run
from scaffoldbench.record.journal import Journal, read_journal
from scaffoldbench.record.trial import TrialKey

ANNOTATIONS = "annotations.jsonl"
MAX_LABEL_CHARS = 60
MAX_NOTE_CHARS = 10_000


class Annotation(Record):
    task_id: str
    task_hash: str
    arm_id: str
    attempt: int
    label: str = Field(max_length=MAX_LABEL_CHARS)
    note: str = Field(max_length=MAX_NOTE_CHARS)


def annotations_of(run: Run) -> dict[TrialKey, Annotation]:
    """The last line for each trial stands, and an empty one takes the annotation away."""
    path = run.path / ANNOTATIONS
    lines = read_journal(path, Annotation.model_validate_json) if path.exists() else []
    latest = {TrialKey(line.task_id, line.task_hash, line.arm_id, line.attempt): line for line in lines}
    return {key: line for key, line in latest.items() if line.label or line.note}


def annotate(run: Run, annotation: Annotation) -> None:
    with closing(Journal(run.path / ANNOTATIONS)) as journal:
        journal.append(annotation)
