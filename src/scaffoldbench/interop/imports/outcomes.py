"""Outcome tables: a row for each trial, with at least its task and whether it passed."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TypeVar

from scaffoldbench.errors import InputError
from scaffoldbench.files import content_hash
from scaffoldbench.grading.results import EMPTY_PATCH
from scaffoldbench.interop.imports.findings import Batch, Finding, Kind, Outcome
from scaffoldbench.interop.imports.rows import TableRow, normalise_heading, read_table
from scaffoldbench.interop.imports.shapes import TASK_HEADINGS, as_trials
from scaffoldbench.record.manifest import ArmInfo
from scaffoldbench.record.model_names import is_builtin
from scaffoldbench.record.trial import Status
from scaffoldbench.record.usage import Usage

T = TypeVar("T")

_TASK = ("task_id", "instance_id")
_OUTCOME = ("resolved", "reward")
_ATTEMPT = ("attempt", "trial", "epoch")

REQUIRED = {"task": _TASK, "outcome": _OUTCOME}

# With the words that spreadsheets write for a boolean in other languages.
_PASSED = re.compile(
    r"true|t|yes|y|pass(ed)?|wahr|vrai|verdadei?ro|vero|waar|\+?0*1([.,]0*)?(e\+?0+)?|100([.,]0*)?\s?%"
)
_FAILED = re.compile(r"false|f|no|n|fail(ed)?|falsch|faux|falso|onwaar|[-+]?0+([.,]0*)?(e\+?0+|\s?%)?")
_BLANK = frozenset(("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "unknown", "-"))
_TOTALS = frozenset(("total", "totals", "grandtotal", "sum", "mean", "average"))


@dataclass(frozen=True)
class _Entry:
    place: str
    arm: ArmInfo
    attempt: float | str | None
    finding: Finding

    @property
    def task_id(self) -> str:
        return self.finding.task_id


def read(paths: Sequence[Path]) -> Iterator[Batch]:
    entries = [entry for path in paths for entry in _entries(path)]
    _refuse_two_spellings([(entry.arm.label, entry.place) for entry in entries])
    _refuse_two_spellings([(entry.task_id, entry.place) for entry in entries])
    attempts: dict[tuple[str, str], dict[float | str | None, _Entry]] = defaultdict(dict)
    for entry in entries:
        others = attempts[entry.arm.id, entry.task_id]
        if others and (entry.attempt in others or entry.attempt is None or None in others):
            raise _repeated(entry, others.get(entry.attempt) or next(iter(others.values())))
        others[entry.attempt] = entry
    # A table may count attempts from 0 or from 1, or name them by seed or by date.
    numbers = {
        id(group[label]): number
        for group in attempts.values()
        for number, label in enumerate(sorted(group, key=lambda label: (isinstance(label, str), label)))
    }
    if entries:
        findings = [replace(entry.finding, arm=entry.arm, attempt=numbers[id(entry)]) for entry in entries]
        yield Batch(Kind.WHOLE, paths[0], findings)


def _refuse_two_spellings(names: Sequence[tuple[str, str]]) -> None:
    seen: dict[str, tuple[str, str]] = {}
    for name, place in names:
        first, where = seen.setdefault(
            unicodedata.normalize("NFKC", name).casefold().rstrip("."), (name, place)
        )
        if name != first:
            raise InputError(
                f"{place}: is `{name}` the `{first}` of {where}? Spell them alike, or further apart."
            )


def _repeated(entry: _Entry, earlier: _Entry) -> InputError:
    repeat = f"{entry.place}: `{entry.task_id}` is also in {earlier.place}"
    if entry.attempt is None or earlier.attempt is None:
        return InputError(
            f"{repeat}, and nothing says whether that is another attempt, another arm or a duplicate. "
            "Give each row an `attempt` or an `arm`, or remove one."
        )
    return InputError(f"{repeat}, with the same attempt. Remove one, or tell them apart in an `arm` column.")


def _entries(path: Path) -> list[_Entry]:
    rows = _trial_rows(path)
    default_arm = Path(path.name.removesuffix(".gz")).stem
    found = [(row, finding_of(row)) for row in rows]

    def entries(*scaffold_headings: str) -> list[_Entry]:
        return [
            _Entry(row.place, _arm_of(row, default_arm, scaffold_headings), _cell(row, _ATTEMPT, _attempt), f)
            for row, f in found
        ]

    # The other headings are a last resort, so that a table which reads without them keeps its arms' ids.
    plain = entries("scaffold")
    if len({(entry.arm.id, entry.task_id, entry.attempt) for entry in plain}) == len(plain):
        return plain
    return entries("scaffold", "agent", "system")


def _trial_rows(path: Path) -> list[TableRow]:
    try:
        return _without_total(read_table(path, REQUIRED))
    except InputError as error:
        try:
            rows = _without_total(read_table(path, {"task": TASK_HEADINGS}))
        except InputError:
            raise error from None
        has_outcome = any(row.cells_under(name) for row in rows[:1] for name in _OUTCOME)
        if has_outcome or not (trials := as_trials(rows, _is_verdict)):
            raise
        return trials


def _without_total(table: Iterable[TableRow]) -> list[TableRow]:
    rows = list(table)
    return rows[:-1] if rows and _is_total(rows[-1]) else rows


def _is_verdict(text: str) -> bool:
    word = text.casefold()
    return bool(word in _BLANK or _PASSED.fullmatch(word) or _FAILED.fullmatch(word))


def _is_total(row: TableRow) -> bool:
    return normalise_heading(next((text for _, text in row.cells if text), "")) in _TOTALS


def finding_of(row: TableRow) -> Finding:
    """What a row says of its trial, but for its arm and attempt."""
    task_id = _cell(row, _TASK, str)
    if not task_id:
        raise InputError(f"{row.place}: no task id. Fill it in, or remove the row.")
    if " " in task_id and sum(bool(text) for _, text in row.cells) == 1:
        raise InputError(f"{row.place}: `{task_id:.60}` looks like a note rather than a trial. Remove it.")
    resolved = _cell(row, _OUTCOME, verdict_of)
    status: Status = "ungraded" if resolved is None else "graded"
    if (stated := _cell(row, ["status"], str)) in ("infra_error", "ungraded"):
        status, resolved = "infra_error" if stated == "infra_error" else "ungraded", None
    is_empty = resolved is False and row.patch is not None and not row.patch.strip()
    reason = _cell(row, ["reason"], str) or (EMPTY_PATCH if is_empty else "")
    outcome = Outcome(status, resolved, _cell(row, ["resolved_official"], verdict_of), reason)
    cost, cause = _cell(row, ["cost_usd"], _amount), _cell(row, ["cause"], str)
    facts = {
        "stop": _cell(row, ["stop"], str) or "imported",
        "cause": cause if cause and resolved is False else None,
        "steps": _cell(row, ["steps"], _whole) or 0,
        "usage": Usage(**{name: _cell(row, [f"usage_{name}"], _whole) or 0 for name in Usage.model_fields}),
        "usage_estimated": bool(_cell(row, ["usage_estimated"], verdict_of)),
        "cost_usd": cost,
        "private_cost_usd": _cell(row, ["private_cost_usd"], _amount),
        "spent_usd": cost,
    }
    patch = None if row.patch is None else row.patch.encode(errors="replace")
    return Finding(task_id, outcome=outcome, facts=facts, patch=patch)


def _arm_of(row: TableRow, default: str, scaffold_headings: Sequence[str]) -> ArmInfo:
    label, compaction, model = (_cell(row, [name], str) for name in ("arm", "compaction", "model"))
    scaffold = next(filter(None, (_cell(row, [name], str) for name in scaffold_headings)), None)
    if label == "":
        raise InputError(f"{row.place}: no arm. Fill it in on every row, or remove the column.")
    return _arm(label or "", scaffold or "", compaction or "none", model or "", default)


@cache
def _arm(label: str, scaffold: str, compaction: str, model: str, default: str) -> ArmInfo:
    parts = scaffold, "" if compaction == "none" else compaction, model
    label = label or "/".join(filter(None, parts)) or default
    return ArmInfo(
        id=content_hash("outcomes", label, *parts),
        label=label,
        scaffold=scaffold or label,
        compaction=compaction,
        model=model,
        measures_model=not is_builtin(model),
    )


def _cell(row: TableRow, names: Sequence[str], parse: Callable[[str], T]) -> T | None:
    """The value under any of these headings. Where a table has two of them, they must agree."""
    found: dict[T, str] = {}
    for name in names:
        for text in row.cells_under(name):
            try:
                found[parse(text)] = f"`{name}` is `{text:.60}`"
            except ValueError as error:
                raise InputError(f"{row.place}: `{name}` is `{text:.60}`, {error}") from None
    if len(found) > 1:
        raise InputError(f"{row.place}: {' but '.join(found.values())}. Remove the column that is not meant.")
    return next(iter(found), None)


def verdict_of(text: str) -> bool | None:
    word = text.casefold()
    if word in _BLANK:
        return None
    if _PASSED.fullmatch(word):
        return True
    if _FAILED.fullmatch(word):
        return False
    raise ValueError("which is neither a pass nor a failure. Write 1 or 0, true or false, yes or no.")


def _attempt(text: str) -> float | str | None:
    return float(text.replace(",", ".")) if re.fullmatch(r"\+?\d{1,15}([.,]0*)?", text) else text or None


def _whole(text: str) -> int:
    if text.casefold() in _BLANK:
        return 0
    grouped = re.fullmatch(r"[1-9]\d{0,2}([,.' \u00a0\u202f]\d{3}){1,4}", text)
    if not grouped and not re.fullmatch(r"\d{1,15}([.,]0{1,2})?", text):
        raise ValueError("which is not a count. Write a whole number of up to 15 digits.")
    return int(re.sub(r"\D", "", text) if grouped else re.split(r"[.,]", text)[0])


def _amount(text: str) -> float | None:
    if text.casefold() in _BLANK:
        return None
    number = re.sub(r"US\$|USD|\$|\s", "", text)
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", number):
        raise ValueError("where the comma could mark decimals or thousands. Write it with a decimal point.")
    if not re.fullmatch(r"(\d{1,15}[.,]?\d*|[.,]\d+)([eE][-+]?\d{1,2})?", number):
        raise ValueError(
            "which is not an amount of dollars. Write a plain number, such as 1234.5, with up to 15 digits "
            "before the point."
        )
    return float(number.replace(",", "."))
