"""A night's reruns as they are stored: `confirmation/` in its folder, with a run folder for each arm.

Keeping them apart from the night's own trials keeps them out of its rates, and out of later baselines.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import fsum
from pathlib import Path
from typing import Self

from pydantic import Field

from scaffoldbench.analysis.baseline import MAX_BASELINE_BYTES, Results, TaskResult
from scaffoldbench.analysis.gate_result import NightSpend
from scaffoldbench.config import validate
from scaffoldbench.errors import InputError
from scaffoldbench.files import parse_json, read_text, write_atomically
from scaffoldbench.record.base import Record
from scaffoldbench.record.folder import MANIFEST, Run, safe_name
from scaffoldbench.record.journal import unwritable
from scaffoldbench.record.usage import total_cost

CONTROLS_VERSION = 1

_FOLDER = "confirmation"
_CONTROLS = "controls.json"


class Control(Record):
    """What one arm's reruns are compared with. It is fixed before they run."""

    nights: int = 0
    tasks: dict[str, TaskResult] = Field(default_factory=dict)
    """The trials of those nights, copied from the history so that `gate` needs only the night's folder."""
    rerun: bool = False
    """Whether the baseline's arm runs again too."""
    obstacle: str = ""
    """Why the reruns could not be made, as `nightly` last found it."""


class Controls(Record):
    """The content of `controls.json`."""

    format_version: int = CONTROLS_VERSION
    baseline: tuple[str, ...]
    arms: dict[str, Control]
    """By the id of the night's arm."""


@dataclass(frozen=True)
class Reruns:
    """All that a night's folder holds for confirming it."""

    controls: Controls | None
    runs: Mapping[str, Run]
    """By folder name. Those of an arm that has changed since are here too, as they were paid for."""

    @classmethod
    def load(cls, night: Path) -> Self:
        runs = {folder.name: Run.load(folder) for folder in rerun_folders(night)}
        return cls(_load_controls(night / _FOLDER / _CONTROLS), runs)

    def controls_for(self, baseline: Results) -> dict[str, Control]:
        """Empty if the night was confirmed against another baseline, or not at all."""
        return self.controls.arms if self.controls and self.controls.baseline == baseline.runs else {}

    def of_arm(self, arm_id: str) -> Run | None:
        return self.runs.get(safe_name(arm_id))

    @property
    def committed_usd(self) -> float:
        """What counts towards their budget."""
        return fsum(run.known_spend_usd + run.unconfirmed_usd for run in self.runs.values())

    def spend(self, night: Run) -> NightSpend | None:
        if not self.runs:
            return None
        reruns = total_cost(run.spent_usd for run in self.runs.values())
        return NightSpend(total_usd=total_cost([night.spent_usd, reruns]), reruns_usd=reruns)


def rerun_folder(night: Path, arm_id: str) -> Path:
    return night / _FOLDER / safe_name(arm_id)


def rerun_folders(night: Path) -> list[Path]:
    return sorted(path.parent for path in (night / _FOLDER).glob(f"*/{MANIFEST}"))


def save_controls(night: Path, controls: Controls) -> None:
    path = night / _FOLDER / _CONTROLS
    try:
        write_atomically(path, controls.model_dump_json().encode() + b"\n")
    except OSError as error:
        raise unwritable(path, error) from error


def _load_controls(path: Path) -> Controls | None:
    if not path.exists():
        return None
    data = parse_json(read_text(path, limit=MAX_BASELINE_BYTES), path)
    version = data.get("format_version") if isinstance(data, dict) else None
    if isinstance(version, int) and version > CONTROLS_VERSION:
        raise InputError(f"{path} has format {version}, newer than this scaffoldbench reads. Upgrade it.")
    return validate(Controls, data, path)
