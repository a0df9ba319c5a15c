"""Keeps a run's audit in its folder, for as long as nothing that it was made from changes."""

import hashlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from scaffoldbench.analysis.audit.metrics import Audit
from scaffoldbench.analysis.unit_prices import forget_unit_prices, price_list
from scaffoldbench.errors import InputError
from scaffoldbench.files import content_hash, read_bytes, write_atomically
from scaffoldbench.model.load import context_window
from scaffoldbench.record.base import Record
from scaffoldbench.record.folder import PATCH, TRACE, Run
from scaffoldbench.record.trial import Trial
from scaffoldbench.record.unrecorded import Unrecorded

AUDIT_CACHE = ".audit-cache.json"

_LIBRARIES = ("scaffoldbench", "genai-prices", "tree-sitter-bash")


class _Stored(Record):
    models: list[str]
    audit: Audit
    key: str
    """Of the run, the models' prices and the audit itself, so that damage shows as a change does."""


def fingerprint(run: Run) -> str:
    """A hash of this release's code and of every byte that an audit reads. File times can lie."""

    def files_of(trial: Trial) -> list[str]:
        trace = run.file(trial, TRACE)
        unrecorded = Unrecorded.beside(trace).model_dump_json() if trace else ""
        return [trial.model_dump_json(), _digest(trace), unrecorded, _digest(run.file(trial, PATCH))]

    with ThreadPoolExecutor(4) as pool:
        trials = list(pool.map(files_of, run.trials))
    return content_hash(_code(), run.manifest.model_dump_json(), trials)


def file_times(run: Run) -> list[tuple[int, int]]:
    """A quick way to tell whether a file was written while it was being audited."""
    files = filter(None, (run.file(trial, name) for trial in run.trials for name in (TRACE, PATCH)))
    return [(stat.st_size, stat.st_ctime_ns) for stat in map(Path.stat, files)]


def has_stored_audit(run: Run) -> bool:
    return (run.path / AUDIT_CACHE).is_file()


def stored_audit(run: Run, run_fingerprint: str) -> Audit | None:
    forget_unit_prices()
    with suppress(InputError, OSError, ValueError):
        stored = _Stored.model_validate_json(read_bytes(run.path / AUDIT_CACHE))
        if stored.key == _key(run_fingerprint, stored.models, stored.audit):
            return stored.audit
    return None


def store_audit(run: Run, run_fingerprint: str, audit: Audit, models: Iterable[str]) -> None:
    """Nothing is stored in a folder that cannot be written."""
    names = sorted(set(models))
    stored = _Stored(models=names, audit=audit, key=_key(run_fingerprint, names, audit))
    with suppress(OSError):
        write_atomically(run.path / AUDIT_CACHE, stored.model_dump_json().encode())


def _key(run_fingerprint: str, models: list[str], audit: Audit) -> str:
    prices = [(model, price_list(model), context_window(model)) for model in models]
    return content_hash(run_fingerprint, prices, audit.model_dump_json())


@cache
def _code() -> str:
    """The source too, since a checkout changes between releases."""
    sources = sorted(Path(__file__).parents[2].rglob("*.py"))
    return content_hash(list(map(version, _LIBRARIES)), list(map(_digest, sources)))


def _digest(path: Path | None) -> str:
    if path is None:
        return ""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:  # the audit itself reports it
        return repr(error)
