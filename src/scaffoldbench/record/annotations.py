"""Labels and notes that a user attaches to trials. They have a file of their own, beside the results."""

from collections.abc import Mapping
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
    """A line of `annotations.jsonl`."""

    task_id: str
    task_hash: str
    arm_id: str
    attempt: int
    label: str = Field(max_length=MAX_LABEL_CHARS)
    note: str = Field(max_length=MAX_NOTE_CHARS)


def annotations_of(run: Run) -> dict[TrialKey, Annotation]:
    """The last line for each trial is used, and an empty one removes the annotation."""
    path = run.path / ANNOTATIONS
    lines = read_journal(path, Annotation.model_validate_json) if path.exists() else []
    latest = {TrialKey(line.task_id, line.task_hash, line.arm_id, line.attempt): line for line in lines}
    return {key: line for key, line in latest.items() if line.label or line.note}


def annotate(run: Run, annotation: Annotation) -> None:
    with closing(Journal(run.path / ANNOTATIONS)) as journal:
        journal.append(annotation)


def copy_annotations(source: Run, target: Run, new_keys: Mapping[TrialKey, TrialKey]) -> None:
    """Keep the annotations of trials that get new keys."""
    for key, annotation in annotations_of(source).items():
        if key in new_keys:
            annotate(target, annotation.model_copy(update=new_keys[key]._asdict()))
