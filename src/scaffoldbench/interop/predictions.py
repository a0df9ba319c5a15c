"""Reading SWE-bench predictions files: patches that were made elsewhere."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from scaffoldbench.config import validate
from scaffoldbench.errors import InputError
from scaffoldbench.formatting import plural
from scaffoldbench.record.model_names import GOLD
from scaffoldbench.task.rows import read_rows
from scaffoldbench.task.task import Task


@dataclass(frozen=True)
class Prediction:
    """One patch for one task."""

    task_id: str
    arm: str
    attempt: int
    patch: bytes
    place: str
    resolved: bool | None = None
    """The official verdict, where it was published with the patch."""


class _Row(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, protected_namespaces=(), defer_build=True)

    instance_id: str
    model_patch: str | None
    model_name_or_path: str | None = None
    arm: str | None = None
    """Our own export has it, so that an arm's attempts are one arm again."""
    resolved: object = None


def load_predictions(
    sources: Sequence[str], tasks: Sequence[Task], note: Callable[[str], None]
) -> Iterator[Prediction]:
    """A source is a file, a folder of them or `gold`. Each further file of an arm is another attempt."""
    attempts: Counter[tuple[str, str]] = Counter()
    for file in (file for source in sources for file in _files(source)):
        gold = (Prediction(task.id, GOLD, 0, task.gold_patch, GOLD) for task in tasks)
        for prediction in read_predictions(file, note) if file else gold:
            yield replace(prediction, attempt=attempts[prediction.arm, prediction.task_id])
            attempts[prediction.arm, prediction.task_id] += 1


def _files(source: str) -> Sequence[Path | None]:
    path = Path(source)
    if not path.is_dir():
        return [None if source == GOLD else path]
    # Shorter names first, so that attempt 10 follows attempt 9.
    files = sorted(path.glob("*.jsonl"), key=lambda file: (len(file.name), file.name))
    if not files:
        raise InputError(f"{path} holds no .jsonl file. Name the predictions file itself.")
    return files


def read_predictions(path: Path, note: Callable[[str], None]) -> list[Prediction]:
    """The predictions in one file, each as attempt 0."""
    rows = read_rows(path)
    found = {}
    for place, data in rows:
        row = validate(_Row, data, place)
        arm = row.arm or row.model_name_or_path or path.stem
        resolved = row.resolved if isinstance(row.resolved, bool) else None
        found[arm, row.instance_id] = Prediction(
            row.instance_id, arm, 0, _bytes(row.model_patch), place, resolved
        )
    if repeats := len(rows) - len(found):
        note(
            f"Warning: {path} repeats an id in {plural(repeats, 'row')}. As in the official harness, "
            "the last row is used. Put each attempt in its own file."
        )
    return list(found.values())


def _bytes(patch: str | None) -> bytes:
    text = patch or ""
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="replace")
