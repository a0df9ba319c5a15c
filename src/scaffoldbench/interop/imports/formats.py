"""Telling a file's format from its content, before anything tries to read it."""

import re
import zipfile
from enum import Enum, auto
from pathlib import Path
from typing import Any

from scaffoldbench.errors import InputError
from scaffoldbench.formatting import some
from scaffoldbench.interop.imports import harbor_jobs, inspect_logs, results_by_task, run_reports, swe_agent
from scaffoldbench.interop.imports.atif import is_atif
from scaffoldbench.interop.imports.inspect_archive import is_inspect_archive
from scaffoldbench.interop.imports.outcomes import REQUIRED
from scaffoldbench.interop.imports.rows import (
    json_part,
    json_values,
    missing_columns,
    read_table_text,
    wrapped_rows,
)
from scaffoldbench.model.mini_swe_agent import is_trajectory

_SAVE_AS_CSV = "Save it as CSV."
_UNPACK = "Unpack it, and name what it holds."
_SIGNATURES = {
    b"PAR1": ("a parquet file", _SAVE_AS_CSV),
    b"ARROW1": ("an Arrow file", _SAVE_AS_CSV),
    b"SQLite format 3": ("an SQLite database", "Export its table as CSV."),
    b"\xd0\xcf\x11\xe0": ("an Excel 97 workbook", _SAVE_AS_CSV),
    b"%PDF-": ("a PDF file", "Save its table as CSV."),
    b"\x28\xb5\x2f\xfd": ("compressed with zstd", _UNPACK),
    b"\xfd7zXZ": ("compressed with xz", _UNPACK),
    b"BZh91AY": ("compressed with bzip2", _UNPACK),
    b"7z\xbc\xaf": ("a 7-Zip archive", _UNPACK),
    b"Rar!\x1a": ("a RAR archive", _UNPACK),
    b"version https://git-lfs": ("a Git LFS pointer", "Run `git lfs pull` to get the file itself."),
}
_OFFICE_MEMBERS = {"[Content_Types].xml", "META-INF/manifest.xml", "Index/Document.iwa"}


class Format(Enum):
    """The formats that are read."""

    TABLE = auto()
    RESULTS_BY_TASK = auto()
    RUN_REPORT = auto()
    PREDICTIONS = auto()
    SCORED_PREDICTIONS = auto()
    """Predictions with a verdict in each row, which are a table too."""
    EXIT_STATUSES = auto()
    MINI_SWE_AGENT = auto()
    SWE_AGENT = auto()
    ATIF = auto()
    HARBOR_JOB = auto()
    HARBOR_TRIAL = auto()
    INSPECT = auto()


_OF_ROWS = {Format.TABLE, Format.RESULTS_BY_TASK, Format.PREDICTIONS, Format.SCORED_PREDICTIONS}


class NotRead(InputError):
    """A sound file, in a format that is not read."""

    def __init__(self, path: Path, what: str, remedy: str) -> None:
        super().__init__(f"{path} is {what}, which `import` does not read. {remedy}")


def format_of(path: Path) -> Format:
    """Text that is in no other format is a table, whose reader says what it lacks."""
    with path.open("rb") as file:
        start = file.read(32)
    for signature, (what, remedy) in _SIGNATURES.items():
        if start.startswith(signature):
            raise NotRead(path, what, remedy)
    if start.startswith(b"PK\x03\x04"):
        return _zip_format(path)
    text = read_table_text(path)
    if re.search(r"^instances_by_exit_status:", text, re.MULTILINE):
        return Format.EXIT_STATUSES
    if re.match(r"\s*<(!doctype html|html|\?xml)", text, re.IGNORECASE):
        raise NotRead(path, "a web page or XML", "Download the raw file, or save its table as CSV.")
    if (source := json_part(text)) is None:
        return Format.TABLE
    values = json_values(source, path)
    found = _json_format(path, next(values)[1])
    if found not in _OF_ROWS and next(values, None):
        raise NotRead(path, "several JSON documents in one file", "Put each in a file of its own.")
    return found


def is_document(path: Path) -> bool:
    """Whether a zip file is one document, and not an archive of other files."""
    try:
        with zipfile.ZipFile(path) as archive:
            return is_inspect_archive(archive) or not _OFFICE_MEMBERS.isdisjoint(archive.namelist())
    except (zipfile.BadZipFile, OSError):
        return False


def _zip_format(path: Path) -> Format:
    try:
        with zipfile.ZipFile(path) as archive:
            if is_inspect_archive(archive):
                return Format.INSPECT
    except zipfile.BadZipFile as error:
        raise InputError(f"{path}: a zip file that is cut short or damaged. Copy it again.") from error
    if is_document(path):
        raise NotRead(path, "a spreadsheet or another office document", _SAVE_AS_CSV)
    raise NotRead(path, "an archive within a folder", "Name it by itself.")


def _json_format(path: Path, data: Any) -> Format:
    documents = {
        Format.ATIF: is_atif,
        Format.MINI_SWE_AGENT: is_trajectory,
        Format.SWE_AGENT: swe_agent.is_trajectory,
        Format.INSPECT: inspect_logs.is_log,
        Format.HARBOR_JOB: harbor_jobs.is_job,
        Format.HARBOR_TRIAL: harbor_jobs.is_trial,
    }
    row = _first_row(data)
    lacking = len(missing_columns(list(row), REQUIRED))
    if lacking and (found := [name for name, test in documents.items() if test(data)]):
        return found[0]
    if "model_patch" in row:
        is_table = not lacking and (row is data or isinstance(data, list))
        return Format.SCORED_PREDICTIONS if is_table else Format.PREDICTIONS
    if not lacking:
        return Format.TABLE
    if run_reports.is_report(data):
        return Format.RUN_REPORT
    if wrapped_rows(data, REQUIRED):
        return Format.TABLE
    if results_by_task.results_in(data):
        return Format.RESULTS_BY_TASK
    if {"instance_id", "test_result"} <= row.keys():
        raise NotRead(path, "OpenHands' output", "Name its output.report.json, or its predictions file.")
    if {"instance_id", "problem_statement"} <= row.keys():
        raise NotRead(path, "a data set of tasks", "Name it with --tasks, and name the results here.")
    if row and not missing_columns(list(row), {"task": REQUIRED["task"]}):
        return Format.TABLE
    keys = f" (its keys are {some([f'`{key:.40}`' for key in row], 5)})" if row else ""
    raise NotRead(
        path, f"JSON in an unknown layout{keys}", "Convert it to rows with `task_id` and `resolved`."
    )


def _first_row(data: Any) -> dict[str, Any]:
    if isinstance(data, list):
        data = next(iter(data), None)
    elif isinstance(data, dict):
        first = next(iter(data.values()), None)
        data = first if isinstance(first, dict) and "model_patch" in first else data
    return data if isinstance(data, dict) else {}
