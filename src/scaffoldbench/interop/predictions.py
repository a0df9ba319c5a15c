"""Reading SWE-bench predictions files: patches that were made elsewhere."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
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


class _Row(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, protected_namespaces=(), defer_build=True)

    instance_id: str
    model_patch: str | None
    model_name_or_path: str | None = None
    arm: str | None = None
    """Our own export has it, so that an arm's attempts are one arm again."""


def load_predictions(
    sources: Sequence[str], tasks: Sequence[Task], note: Callable[[str], None]
) -> Iterator[Prediction]:
    """A source is a file, a folder of them or `gold`. Each further file of an arm is another attempt."""
    attempts: Counter[tuple[str, str]] = Counter()
    for file in (file for source in sources for file in _files(source)):
        found = _read(file, note) if file else {(GOLD, task.id): (task.gold_patch, GOLD) for task in tasks}
        for (arm, task_id), (patch, place) in found.items():
            yield Prediction(task_id, arm, attempts[arm, task_id], patch, place)
            attempts[arm, task_id] += 1


def _files(source: str) -> Sequence[Path | None]:
    path = Path(source)
    if not path.is_dir():
        return [None if source == GOLD else path]
    # Shorter names first, so that attempt 10 follows attempt 9.
    files = sorted(path.glob("*.jsonl"), key=lambda file: (len(file.name), file.name))
    if not files:
        raise InputError(f"{path} holds no .jsonl file. Name the predictions file itself.")
    return files


def _read(path: Path, note: Callable[[str], None]) -> dict[tuple[str, str], tuple[bytes, str]]:
    rows = read_rows(path)
    found = {}
    for place, data in rows:
        row = validate(_Row, data, place)
        found[row.arm or row.model_name_or_path or path.stem, row.instance_id] = (
            _bytes(row.model_patch),
            place,
        )
    if repeats := len(rows) - len(found):
        note(
            f"Warning: {path} repeats an id in {plural(repeats, 'row')}. As in the official harness, "
            "the last row is used. Put each attempt in its own file."
        )
    return found


def _bytes(patch: str | None) -> bytes:
    text = patch or ""
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="replace")
