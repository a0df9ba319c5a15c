"""The runs that the viewer serves. A name in a URL is looked up here, and is never used as a file path."""

from collections.abc import Mapping
from functools import cached_property, lru_cache
from pathlib import Path

from scaffoldbench.analysis.reruns import rerun_folders
from scaffoldbench.analysis.stored_diagnosis import with_diagnoses
from scaffoldbench.analysis.stored_gate import STORED
from scaffoldbench.formatting import encodable
from scaffoldbench.record.annotations import ANNOTATIONS
from scaffoldbench.record.folder import MANIFEST, TRIALS, Run
from scaffoldbench.record.trial import Trial
from scaffoldbench.report.pages.render import link_id
from scaffoldbench.report.run_list import ListedRun, file_stamps, find_runs, list_runs

Query = Mapping[str, str]

_RERUNS_OF = "~reruns-"


class NotFound(Exception):
    """The URL names no existing run, trial or page."""


class LoadedRun:
    """A run under its name in URLs. A new one is made whenever its files change."""

    def __init__(self, name: str, path: Path) -> None:
        self.name = name
        self.stored = Run.load(path)

    @cached_property
    def run(self) -> Run:
        """With every diagnosis, which can be slow to work out."""
        return with_diagnoses(self.stored)

    def trial(self, link: str | None) -> Trial:
        if link not in self._by_link:
            raise NotFound("This run has no such trial.")
        return self._by_link[link]

    @cached_property
    def _by_link(self) -> dict[str, Trial]:
        return {link_id(trial): trial for trial in self.run.trials}


class Catalogue:
    """The runs in a folder, or one run and those beside it."""

    def __init__(self, path: Path) -> None:
        self._named = path if (path / MANIFEST).is_file() else None
        self.named_run = encodable(path.resolve().name) if self._named else None
        """The name of the run that the user asked for, if they named one."""
        self.root = path.resolve().parent if self._named else path

    def folders(self) -> dict[str, Path]:
        found = find_runs(self.root)
        if not (self._named and self.named_run):
            return found
        # The user did not name this folder, so another program's `run.json` in it must not be shown.
        siblings = {name: folder for name, folder in found.items() if (folder / TRIALS).is_file()}
        return siblings | {self.named_run: self._named.resolve()}

    def listed(self) -> list[ListedRun]:
        return list_runs(self.root, self.folders()).runs

    def folder(self, name: str | None) -> Path:
        folders = self.folders()
        night = (name or "").rpartition(_RERUNS_OF)[0]
        if night in folders:
            folders = reruns_of(night, folders[night]) | folders
        if (folder := folders.get(name or "")) is None:
            raise NotFound("There is no such run. It may have been moved or deleted.")
        return folder

    def load(self, name: str | None) -> LoadedRun:
        folder = self.folder(name)
        return _load(name, folder, file_stamps(folder, MANIFEST, TRIALS, ANNOTATIONS, STORED))


def reruns_of(name: str, night: Path) -> dict[str, Path]:
    """A night's reruns, by their names in URLs. They are served, and not listed."""
    return {f"{name}{_RERUNS_OF}{encodable(folder.name)}": folder for folder in rerun_folders(night)}


@lru_cache(maxsize=16)
def _load(name: str, folder: Path, stamps: object) -> LoadedRun:
    return LoadedRun(name, folder)


def number_in(query: Query, name: str, last: int, default: int = 1) -> int:
    """A parameter that must be from 1 to `last`."""
    text = query.get(name, str(default))
    if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= last):
        raise NotFound(f"There is no such {name}.")
    return int(text)
