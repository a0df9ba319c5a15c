"""Results published as one JSON object, with a key for each task."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from scaffoldbench.errors import InputError
from scaffoldbench.interop.imports.arms import own_name
from scaffoldbench.interop.imports.findings import Batch, Finding, Kind, passes
from scaffoldbench.interop.imports.outcomes import REQUIRED, finding_of, verdict_of
from scaffoldbench.interop.imports.rows import (
    json_part,
    json_row,
    json_values,
    missing_columns,
    read_table_text,
)
from scaffoldbench.interop.imports.run_reports import instance_outcome

_OUTCOME = {"outcome": REQUIRED["outcome"]}
_ALIASES = {"cost": "cost_usd", "instance_cost": "cost_usd", "api_calls": "steps"}


def results_in(data: Any) -> dict[str, Any] | None:
    """The object that is keyed by task: the whole file, or its one part that is."""
    if not isinstance(data, dict) or not missing_columns(list(data), {"task": REQUIRED["task"]}):
        return None
    if _is_keyed(data):
        return data
    parts = [part for part in data.values() if isinstance(part, dict) and _is_keyed(part)]
    return parts[0] if len(parts) == 1 else None


def has_verdicts(path: Path) -> bool:
    """Whether it surely holds results. In a folder, a map to bare numbers is as likely to be settings."""
    results = results_in(next(json_values(json_part(read_table_text(path)) or "", path))[1]) or {}
    verdicts = [result.get("resolved", "") if isinstance(result, dict) else "" for result in results.values()]
    return any(isinstance(verdict, bool) for verdict in verdicts)


def read(paths: Sequence[Path]) -> Iterator[Batch]:
    for path in paths:
        findings = [
            _finding(task_id, result, f"{path}, key `{task_id}`")
            for task_id, value in _results(path).items()
            for result in _attempts(value)
        ]
        names = frozenset(filter(None, [own_name(path)]))
        yield from passes(Batch(Kind.RESULTS_BY_TASK, path.resolve(), findings, names))


def _results(path: Path) -> dict[str, Any]:
    """Of every object in the file, since the reports of single tasks are often joined with `cat`."""

    def refuse_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
            raise InputError(f"{path}: the key `{repeated[0]}` is there twice. Give attempts as a list.")
        return dict(pairs)

    text, decoder = json_part(read_table_text(path)) or "", json.JSONDecoder(object_pairs_hook=refuse_repeats)
    pairs: list[tuple[str, Any]] = []
    for line, data in json_values(text, path, decoder):
        if (results := results_in(data)) is None:
            raise InputError(f"{path}, line {line}: not results by task, as those above it are. Remove it.")
        pairs += results.items()
    return refuse_repeats(pairs)


def _attempts(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_keyed(data: dict[str, Any]) -> bool:
    """Whether most values are verdicts. The reader names those that are not."""
    results = [result for value in data.values() for result in _attempts(value) if result is not None]
    is_one_result = not missing_columns(list(data), _OUTCOME)
    return not is_one_result and 2 * sum(map(_is_result, results)) > len(results)


def _is_result(value: Any) -> bool:
    if isinstance(value, dict):
        return not missing_columns(list(value), _OUTCOME)
    if isinstance(value, int | float):
        return 0 <= value <= 1
    try:
        return isinstance(value, str) and verdict_of(value) is not None
    except ValueError:
        return False


def _finding(task_id: str, result: Any, place: str) -> Finding:
    fields = result if isinstance(result, dict) else {"resolved": result}
    # Leaderboards give a cost of 0 where they know none.
    renamed = {name: fields[key] for key, name in _ALIASES.items() if fields.get(key)}
    finding = finding_of(json_row(place, {**renamed, **fields, "task_id": task_id}, REQUIRED))
    is_official = "patch_successfully_applied" in fields and isinstance(fields.get("resolved"), bool)
    outcome = instance_outcome(fields) if is_official else finding.outcome
    facts = {key: value for key, value in finding.facts.items() if value and value != "imported"}
    return replace(
        finding, outcome=outcome if outcome and outcome.status != "ungraded" else None, facts=facts
    )
