"""Finding what there is to import in the paths that the user named, and handing it to its readers."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from scaffoldbench.errors import InputError
from scaffoldbench.interop.imports import (
    attempt_lists,
    harbor_jobs,
    inspect_logs,
    logs,
    outcomes,
    results_by_task,
    run_reports,
    trajectories,
)
from scaffoldbench.interop.imports.findings import Batch
from scaffoldbench.interop.imports.formats import Format, NotRead, format_of
from scaffoldbench.task.task import Task

# In a folder, only these are opened. A file that the user names may be called anything.
_CANDIDATE = re.compile(r"\.(jsonl?|traj|eval|ya?ml)(\.gz)?$", re.IGNORECASE)
_HOLDS_TRIALS = re.compile(r"(?<![a-z])(traj|atif)(?!.*\.(jsonl|ya?ml))|\.eval$", re.IGNORECASE)
_MAX_PASSED_OVER = 5


class Sources:
    """The files and log folders in some paths, by format."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._files: defaultdict[Format, list[Path]] = defaultdict(list)
        self._logs: list[Path] = []
        self._passed_over: list[str] = []
        self._not_read: list[str] = []
        """Of sound files whose names do not suggest trials. Said only if their folder has nothing else."""
        self._seen: set[Path] = set()
        for path in paths:
            if path.is_dir():
                self._add_folder(path)
            else:
                self._add_named(path)
        for report in logs.run_reports_beside(self._logs):
            self._add_found(report)

    @property
    def warnings(self) -> list[str]:
        """Of files that may hold trials and could not be read."""
        shown = [f"Passed over: {problem}" for problem in self._passed_over[:_MAX_PASSED_OVER]]
        rest = len(self._passed_over) - len(shown)
        return shown + [f"Passed over {rest:,} more files."] * bool(rest)

    def read(self, tasks: Mapping[str, Task]) -> Iterator[Batch]:
        files = self._files
        yield from logs.read(self._logs, tasks)
        yield from trajectories.read(
            files[Format.MINI_SWE_AGENT], files[Format.SWE_AGENT], files[Format.ATIF]
        )
        yield from harbor_jobs.read(files[Format.HARBOR_JOB], files[Format.HARBOR_TRIAL])
        yield from inspect_logs.read(files[Format.INSPECT])
        yield from attempt_lists.read_predictions(files[Format.PREDICTIONS])
        yield from attempt_lists.read_exit_statuses(files[Format.EXIT_STATUSES])
        yield from outcomes.read(files[Format.TABLE])
        yield from results_by_task.read(files[Format.RESULTS_BY_TASK])
        yield from map(run_reports.read, files[Format.RUN_REPORT])

    def _add_named(self, file: Path) -> None:
        try:
            found = format_of(file)
        except OSError as error:
            raise InputError(f"{file}: cannot be read ({error.strerror}). Check the path.") from error
        if found is Format.RESULTS_BY_TASK and logs.is_instance_report(file):
            self._add_log(file)
        else:
            self._add(Format.TABLE if found is Format.SCORED_PREDICTIONS else found, file)

    def _add_folder(self, path: Path) -> None:
        anything, passed_over, self._not_read = False, len(self._passed_over), []
        for root, inner, names in os.walk(path):
            folder = Path(root)
            inner.sort()
            # What an agent or a verifier left in a trial's folder is not another trial.
            if record := harbor_jobs.trial_record(folder):
                inner.clear()
                self._add(Format.HARBOR_TRIAL, record)
                anything = True
                continue
            if logs.is_instance_folder(folder, names):
                self._add_log(folder)
                names = [name for name in names if name != logs.REPORT]
                anything = True
            # Archives made on macOS hold a `._` companion for each file.
            for name in sorted(name for name in names if _CANDIDATE.search(name) and name[:2] != "._"):
                anything |= self._add_found(folder / name)
        if not anything:
            nothing = (
                f"{path} holds no logs, trajectories or reports that can be read. Name a table by its file."
            )
            problems = self._passed_over[passed_over:] + self._not_read
            raise InputError("\n".join([*problems[:_MAX_PASSED_OVER], nothing]))

    def _add_found(self, file: Path) -> bool:
        """Add a file that the user did not name. Most such files hold no trials, and that is no error."""
        if not file.is_file():
            return False
        try:
            found = format_of(file)
            if found is Format.TABLE and _HOLDS_TRIALS.search(file.name):
                raise NotRead(file, "no known kind of trajectory", "Convert it to ATIF.")
        except NotRead as error:
            (self._passed_over if _HOLDS_TRIALS.search(file.name) else self._not_read).append(str(error))
            return False
        except (InputError, OSError) as error:
            if isinstance(error, InputError) and _HOLDS_TRIALS.search(file.name):
                raise
            if ".json" in file.name.lower():
                self._passed_over.append(str(error))
            return False
        if found is Format.TABLE or (
            found is Format.RESULTS_BY_TASK and not results_by_task.has_verdicts(file)
        ):
            return False
        self._add(Format.PREDICTIONS if found is Format.SCORED_PREDICTIONS else found, file)
        return True

    def _add(self, found: Format, file: Path) -> None:
        if found is Format.ATIF and (record := harbor_jobs.trial_record_of(file)):
            found, file = Format.HARBOR_TRIAL, record
        if self._is_new(file):
            self._files[found].append(file)

    def _add_log(self, path: Path) -> None:
        if self._is_new(path if path.is_dir() else path.parent):
            self._logs.append(path.resolve())

    def _is_new(self, path: Path) -> bool:
        new = path.resolve() not in self._seen
        self._seen.add(path.resolve())
        return new
