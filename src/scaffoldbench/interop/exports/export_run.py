"""Chooses the writer and the output path for each export format that is written to files."""

from pathlib import Path

from scaffoldbench.errors import InputError
from scaffoldbench.files import write_atomically
from scaffoldbench.interop.exports import atif, predictions, tables
from scaffoldbench.record.folder import MANIFEST, TRIALS, Run

_TABLES = {"csv": tables.as_csv, "parquet": tables.as_parquet}
_FOLDERS = {"atif": atif.write_trajectories, "predictions": predictions.write}


def export_files(run: Run, format_name: str, out: Path | None) -> list[Path]:
    """Write one file for CSV or parquet, or else a folder of files. By default they go in `RUN/export/`."""
    out = out or run.path / "export" / ("" if format_name in _TABLES else format_name)
    try:
        if format_name in _TABLES:
            is_folder = out.is_dir() or out == run.path / "export"
            path = out / f"trials.{format_name}" if is_folder else out
            write_atomically(_replaceable(path, run), _TABLES[format_name](run))
            return [path]
        written = _FOLDERS[format_name](run, out)
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{out} cannot be written ({error.strerror}). Choose another --out.") from error
    if not written:
        raise InputError(f"{run.path} has no trial that made a model call. Export it as csv or parquet.")
    return written


def _replaceable(path: Path, run: Run) -> Path:
    target, folder = path.resolve(), run.path.resolve()
    if target in (folder / MANIFEST, folder / TRIALS) or target.is_relative_to(folder / "trials"):
        raise InputError(f"{path} is part of the run itself. Choose another --out.")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not an ordinary file. Choose another --out.")
    return target
