"""Loading what `--tasks` names: a suite, a folder, a git address, a file of rows or a data set on the Hub."""

import re
from collections.abc import Container, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import Field

from scaffoldbench import lookup
from scaffoldbench.config import Spec, suggest, validate
from scaffoldbench.errors import InputError
from scaffoldbench.files import expand_home
from scaffoldbench.redaction import redact
from scaffoldbench.task.carved.derive import all_with_patches, with_patches
from scaffoldbench.task.fetch_source import is_at_hand
from scaffoldbench.task.flagged import unflagged
from scaffoldbench.task.folder import SETTINGS, SUITE, load_suite
from scaffoldbench.task.git_address import FORM, GitAddress
from scaffoldbench.task.git_suite import cached_path, fetched_path
from scaffoldbench.task.harbor.load import refuse_unsupported
from scaffoldbench.task.rows import LocatedRow, hub_rows, read_rows, saved_rows
from scaffoldbench.task.select import Selection
from scaffoldbench.task.swebench import completed, tasks_from_rows
from scaffoldbench.task.task import Task, UserVerifier
from scaffoldbench.user_code import UserCode, is_import_path

DATA_SETS = {
    "verified": "SWE-bench/SWE-bench_Verified",
    "lite": "SWE-bench/SWE-bench_Lite",
    "full": "SWE-bench/SWE-bench",
    "multilingual": "SWE-bench/SWE-bench_Multilingual",
}
_FILE_SUFFIX = re.compile(r"\.(jsonl?|parquet|gz)$", re.IGNORECASE)
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_ADDRESS = re.compile(r"[a-z]+://|git@")
_SIGNS_OF_TASKS = (SUITE, SETTINGS, f"*/{SETTINGS}", "*.parquet", "state.json", "*/state.json")
_LISTS = ("ids", "exclude", "repos", "difficulties")
_VERIFIER_SETTING = "verifier."


class _Parameters(Selection):
    """What may follow the name, as in `lite:split=dev:sample=10`."""

    split: str = "test"
    revision: str | None = None
    complete_from: str | None = None
    network: bool | None = None
    """For Harbor tasks that allow it."""
    flagged: bool = True
    """Whether to keep the tasks that a suite's `flagged.txt` lists."""
    timeout: float | None = Field(default=None, gt=0)
    """Seconds for the tests of a SWE-bench row."""
    verifier: str | None = None
    """A verifier of the user's. It runs on this machine, so a task's own file cannot name one."""


def load_tasks(
    spec: str, select: Selection | None = None, *, drafts: bool = False, among: Container[str] | None = None
) -> list[Task]:
    """The tasks that `spec` names, narrowed by its own parameters and then by `select`.

    `drafts` admits folder tasks whose test lists are still empty. `among` keeps only those ids, if any.
    """
    return list(all_with_patches(find_tasks(spec, select, drafts=drafts, among=among)))


def find_tasks(
    spec: str, select: Selection | None = None, *, drafts: bool = False, among: Container[str] | None = None
) -> list[Task]:
    """As `load_tasks`, for listing them: it does not fetch a carved task's source to derive its patches."""
    name, parameters, verifier = _parse(spec)
    address = GitAddress.parse(name)
    where = str(fetched_path(address)) if address else name

    def chosen(tasks: Sequence[Task]) -> list[Task]:
        selected = (select or Selection()).apply(parameters.apply(tasks, name), name)
        return [task for task in selected if among is None or task.id in among]

    if folder := _suite_folder(where, parameters.split):
        tasks = load_suite(folder, drafts=drafts, network=parameters.network)
        tasks = chosen(tasks if parameters.flagged else unflagged(tasks, name))
        if not drafts:
            refuse_unsupported(tasks)
    else:
        tasks = chosen(tasks_from_rows(_rows(where, parameters)))
        tasks = completed(tasks, name, lambda: _current_rows(name, parameters), parameters.timeout)
    return [replace(task, verifier=verifier) for task in tasks] if verifier else tasks


def load_local_tasks(spec: str) -> list[Task]:
    """The tasks of a folder or file of this machine. It downloads nothing, and runs no user's code."""
    name = split_spec(spec).name
    if address := GitAddress.parse(name):
        name = str(cached_path(address) or "")
    if name and (folder := _suite_folder(name, "test")):
        tasks = load_suite(folder)
        return [with_patches(t) if t.recipe.source and is_at_hand(t.recipe.source) else t for t in tasks]
    return tasks_from_rows(_rows(name, _Parameters())) if _exists(name) and Path(name).is_file() else []


def split_spec(spec: str) -> Spec:
    """The name, and the parameters that follow it."""
    if _exists(spec):
        return Spec(spec, {})
    if address := GitAddress.parse(spec):
        return Spec(str(replace(address, parameters="")), Spec.parse(f"git{address.parameters}").parameters)
    if _ADDRESS.match(spec):
        raise InputError(f"`{redact(spec)}`: write a git address as {FORM}. Download anything else first.")
    return Spec.parse(spec)


def _parse(spec: str) -> tuple[str, _Parameters, UserVerifier | None]:
    parsed = split_spec(spec)
    values: dict[str, object] = {}
    settings = {}
    for key, text in parsed.parameters.items():
        if key.startswith(_VERIFIER_SETTING) and "verifier" in parsed.parameters:
            settings[key.removeprefix(_VERIFIER_SETTING)] = text
        else:
            values[key] = text.split(",") if key in _LISTS else text
    parameters = validate(_Parameters, values, f"`{spec}`")
    if parameters.verifier is None:
        return parsed.name, parameters, None
    if not is_import_path(parameters.verifier):
        raise InputError(f"`{spec}`: name the verifier as `file.py:attr` or `module:attr`.")
    return parsed.name, parameters, UserVerifier(UserCode.load(parameters.verifier), settings)


def _exists(name: str) -> bool:
    try:
        return bool(name) and Path(name).exists()
    except OSError:  # a long list of ids is too long for a file name
        return False


def _suite_folder(name: str, split: str) -> Path | None:
    try:
        path = lookup.find("tasks", expand_home(name), skip=Path(name) if _is_namesake(name) else None)
    except InputError:
        return None
    return path if path.is_dir() and not _split_in(path, split) else None


def _is_namesake(name: str) -> bool:
    """Whether it names a suite or data set, and also a folder here that holds no tasks, such as a clone."""
    is_known = name in lookup.names("tasks") or _data_set(name) is not None
    return is_known and Path(name).is_dir() and not _holds(Path(name), _SIGNS_OF_TASKS)


def _holds(folder: Path, patterns: Sequence[str]) -> bool:
    return any(any(folder.glob(pattern)) for pattern in patterns)


def _data_set(name: str) -> str | None:
    short = re.sub(r"^swe[-_]?bench[-_]?", "", name.lower()) or "full"
    return DATA_SETS.get(short) if name else None


def _is_hub_id(name: str) -> bool:
    """In a folder of suites or tasks, `owner/name` is a mistyped path instead."""
    owner = Path(name).parent
    is_path = owner == Path("tasks") or _holds(owner, (SUITE, f"*/{SUITE}", f"*/{SETTINGS}"))
    return name in DATA_SETS.values() or (bool(_HUB_ID.fullmatch(name)) and not is_path)


def _split_in(folder: Path, split: str) -> Path | None:
    """A local copy of a data set, in the layouts that the official harness reads."""
    if (folder / f"{split}.parquet").is_file():
        return folder / f"{split}.parquet"
    return next((saved for saved in (folder / split, folder) if (saved / "state.json").is_file()), None)


def _rows(name: str, parameters: _Parameters) -> list[LocatedRow]:
    here = [] if _is_namesake(name) else [Path(expand_home(name))]
    if path := next((p for p in (*here, Path("tasks", name)) if name and p.exists()), None):
        path = _split_in(path, parameters.split) or path
        return saved_rows(path) if path.is_dir() else read_rows(path)
    if _FILE_SUFFIX.search(name):
        raise InputError(f"There is no file {name}. Check the path.")
    if _data_set(name) or _is_hub_id(name):
        return hub_rows(_data_set(name) or name, parameters.split, parameters.revision)
    advice = suggest(name, [*lookup.names("tasks"), *DATA_SETS])
    raise InputError(f"`{name}` is no suite, folder, file or data set. {advice}")


def _current_rows(name: str, parameters: _Parameters) -> list[LocatedRow]:
    if parameters.complete_from:
        return _rows(parameters.complete_from, _Parameters(split=parameters.split))
    # Verified and Lite are subsets of the full set, and a file does not say which split it was.
    short = next((short for short in DATA_SETS if short in Path(name).name.lower()), "full")
    return hub_rows(DATA_SETS[short], "test+dev" if short in ("lite", "full") else "test", None)
