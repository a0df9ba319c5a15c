"""Filling in the fields of a trial's line that say why it failed and what is suspect about it."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from scaffoldbench.analysis.astray import astray
from scaffoldbench.errors import InputError
from scaffoldbench.formatting import encodable
from scaffoldbench.grading.cause import explained
from scaffoldbench.grading.checkout import Checkout
from scaffoldbench.grading.flags.patch import patch_flags
from scaffoldbench.grading.flags.searches import search_flags
from scaffoldbench.grading.protocol import Verdict
from scaffoldbench.grading.roles import sort_patch
from scaffoldbench.record.diagnosis import Cause, Flag
from scaffoldbench.record.events import LEFT_OUT, Note
from scaffoldbench.record.folder import TRACE
from scaffoldbench.record.trace import Trace
from scaffoldbench.record.trial import Trial
from scaffoldbench.task.hidden_tests import CommandTests
from scaffoldbench.task.recipe import Recipe
from scaffoldbench.task.task import Task

MAX_LEFT_OUT = 50
IGNORED = "ignored by git"
MACHINERY = "belongs to the tests"


def diagnosed(
    trial: Trial,
    verdict: Verdict,
    *,
    task: Task | None,
    gold_files: Sequence[str],
    patch: bytes | None,
    trace: Trace | None,
) -> Trial:
    """What is missing of the task, the patch and the trace leaves out what only it can show."""
    notes = trace.all(Note) if trace else ()
    ignored = [path for note in notes if note.kind == LEFT_OUT for path in note.details["paths"]]
    left_out = dict.fromkeys(verdict.left_out, MACHINERY) | dict.fromkeys(ignored, IGNORED)
    found: dict[str, object] = {"left_out": dict(list(left_out.items())[:MAX_LEFT_OUT])}
    try:
        flags = verdict.flags if verdict.flags is not None else _flags_from_text(task, patch)
        found["flags"] = (*flags, *(search_flags(trace, gold_files) if trace else ()))
        if not verdict.resolved:
            verdict = explained(verdict, task, patch)
            found["astray"] = astray(trace, trial.stop, patch, gold_files, ignored) if trace else {}
        found["diagnosed"] = True
    except Exception as error:  # a verdict must not be lost for want of its explanation
        logging.getLogger(__name__).warning("%r could not be diagnosed: %r", trial.folder, error)
    cause = None if verdict.resolved else str(verdict.cause or Cause.UNKNOWN)
    first_error = "" if verdict.resolved else encodable(verdict.first_error)
    # A trial that is graded again keeps nothing of its last diagnosis.
    blank = {"flags": (), "astray": {}, "diagnosed": False}
    return trial.model_copy(update={**blank, **found, "cause": cause, "first_error": first_error})


def readable_trace(run: Path, trial: Trial) -> Trace | None:
    """A damaged trace is no reason to withhold a verdict or a report."""
    with suppress(InputError):
        return Trace.load(path) if (path := trial.file(run, TRACE)) else None
    return None


def _flags_from_text(task: Task | None, patch: bytes | None) -> list[Flag]:
    """For a verdict whose verifier did not read the patch beside its repository."""
    if not patch:
        return []
    task = task or Task("", "", Recipe(), CommandTests(""))
    checkout = Checkout(task)
    return patch_flags(task, sort_patch(task, patch, checkout), checkout)
