"""Formats the results of `tasks check` as tables and JSON."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from scaffoldbench.authoring.check import Check
from scaffoldbench.experiment.runner import usable_cores
from scaffoldbench.files import cache_dir, content_hash, write_atomically
from scaffoldbench.formatting import plural
from scaffoldbench.report.table import Table
from scaffoldbench.sandbox.settings import SandboxSettings

_TAIL_LINES = 15
_TAIL_WIDTH = 300


def describe_machine(sandbox: str, settings: SandboxSettings) -> dict[str, Any]:
    """Describe where the check ran, since tests can skip or fail with too few cores or too little memory."""
    return {
        "sandbox": sandbox,
        "cores": usable_cores(),
        "cpu_limit": settings.cpus,
        "memory_limit": int(settings.memory),
        "grading_network": settings.grading_network,
    }


def describe_check(check: Check) -> dict[str, Any]:
    return {
        "id": check.task.id,
        "status": check.status,
        "reasons": check.reasons,
        "notes": check.notes,
        "flaky_tests": check.flaky_tests,
        "lists_derived": check.derived,
        "log": str(save_log(check)) if check.output else None,
    }


def check_tables(
    checks: Sequence[Check], machine: dict[str, Any], repeats: int, out: Path | None
) -> list[Table]:
    """A table of findings for each task that has any, then a summary with a row for every task."""
    counts = Counter(check.status for check in checks)
    notes = [
        ", ".join(f"{number} {status}" for status, number in counts.most_common()) + ".",
        f"Each ran {plural(repeats, 'time')} with its gold fix and with no patch.",
        f"Sandbox: {machine['sandbox']}",
        f"This machine has {plural(machine['cores'], 'core')}; the runner allows a sandbox "
        f"{machine['cpu_limit']:g}, and {machine['memory_limit'] / 2**30:g} GiB of memory.",
    ]
    if counts["flaky"] or counts["broken"]:
        advice = "" if out else "list them with `--write-exclusions FILE`, and "
        notes.append(f"To skip flaky and broken tasks, {advice}give `run` --exclude-from {out or 'FILE'}")
    rows = [
        [check.task.id, check.status, str(len(check.task.fail_to_pass)), str(len(check.task.pass_to_pass))]
        for check in checks
    ]
    findings = [Table(f"{c.task.id}: {c.status}", notes=lines) for c in checks if (lines := _findings(c))]
    return [*findings, Table("Tasks", ["task", "result", "fail to pass", "pass to pass"], rows, notes)]


def _findings(check: Check) -> list[str]:
    lines = [*check.reasons, *check.notes]
    if check.derived:
        lines.append("Its test lists were derived, and written to its task.toml.")
    if check.output:
        tail = check.output[-_TAIL_LINES * _TAIL_WIDTH :].decode(errors="replace").splitlines()[-_TAIL_LINES:]
        lines.append(f"The end of the tests' output (all of it is in {save_log(check)}):")
        lines += [f"  | {line.expandtabs()[:_TAIL_WIDTH]}" for line in tail]
    return lines


def save_log(check: Check) -> Path:
    """Save a check's test output in the cache, and return its path."""
    name = re.sub(r"[^\w-]", "_", check.task.id, flags=re.ASCII)[:100]
    path = cache_dir("checks") / f"{name}-{content_hash(check.task.id, str(check.task.folder))[:6]}.txt"
    write_atomically(path, check.output)
    return path
