"""The `Importer` protocol, which each reader in this package follows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from scaffoldbench.record.manifest import ArmInfo
from scaffoldbench.record.trial import Trial
from scaffoldbench.task.task import Task


@dataclass(frozen=True)
class ImportedTrial:
    """A trial that was read from another tool's files."""

    arm: ArmInfo
    trial: Trial
    """Its `folder` and `task_hash` are filled in when it is written."""
    source: str
    """The file, and the line if there is one, for messages."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """By name: `TRACE`, `PATCH`, `TEST_OUTPUT`."""


class Importer(Protocol):
    """A module that reads one kind of input."""

    def recognises(self, path: Path) -> bool:
        """Whether a file or a folder that the user named is of this kind."""

    def read(self, paths: Sequence[Path], tasks: Mapping[str, Task]) -> Sequence[ImportedTrial]:
        """Every trial in all the paths of its kind. `tasks` is by id, and empty without `--tasks`."""
