"""The task folder format: reading tasks and suites, and writing them. `docs/tasks.md` describes it."""

import codecs
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from scaffoldbench.bounds import MAX_DIGITS, MAX_SETTINGS_DEPTH, too_deep, too_many_digits
from scaffoldbench.config import Config, merge, read_toml, validate
from scaffoldbench.errors import InputError
from scaffoldbench.files import expand_home, read_bytes, read_text, write_atomically
from scaffoldbench.task.carving import Carving
from scaffoldbench.task.dependencies import Dependencies
from scaffoldbench.task.harbor.load import is_harbor_task, load_harbor_task
from scaffoldbench.task.hidden_tests import CommandTests
from scaffoldbench.task.patches import changed_paths
from scaffoldbench.task.recipe import FolderSource, GitSource, Recipe, SdistSource, Source
from scaffoldbench.task.shared_lists import expanded, read_all_tests
from scaffoldbench.task.task import Task

FORMAT_VERSION = 1
SETTINGS = "task.toml"
SUITE = "suite.toml"
STATEMENT = "problem_statement.md"
GOLD_PATCH = "gold.patch"
TEST_PATCH = "test.patch"
SEED_PATCH = "seed.patch"

MAX_STATEMENT_BYTES = 1 << 20
MAX_PATCH_BYTES = 64 << 20


class SourceTable(Config):
    """A task's `[source]` table."""

    path: str | None = None
    git: str | None = None
    commit: str | None = None
    sdist: str | None = None
    sha256: str | None = None


class EnvironmentTable(Config):
    """A task's `[environment]` table."""

    image: str | None = None
    dockerfile: str | None = None
    omit: tuple[str, ...] = ()
    apt: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()
    dependencies: Dependencies | None = None
    setup: tuple[str, ...] = ()
    env: dict[str, str] = Field(default_factory=dict)
    activate: str = ""
    workdir: str = Field(default="/testbed", min_length=1)


class TestsTable(Config):
    """A task's `[tests]` table."""

    command: str = ""
    timeout: float | None = Field(default=None, gt=0)
    inline: tuple[str, ...] = ()
    all: str | None = None
    """A JSON file that lists every test to pass. With one of the two lists, the other is the rest."""
    fail_to_pass: tuple[str, ...] = ()
    pass_to_pass: tuple[str, ...] = ()


class TaskFile(Config):
    """The keys of `task.toml`."""

    format_version: Literal[1] = 1
    repo: str = ""
    category: str = ""
    difficulty: str = ""
    origin: Literal["historical", "seeded", "carved", ""] = ""
    source: SourceTable = Field(default_factory=SourceTable)
    environment: EnvironmentTable = Field(default_factory=EnvironmentTable)
    tests: TestsTable = Field(default_factory=TestsTable)
    carve: Carving | None = None


class SuiteFile(TaskFile):
    """The keys of `suite.toml`. A task's keys are defaults here for the tasks in the suite's own folder."""

    description: str = ""
    include: tuple[str, ...] = ()
    """Other suites or tasks, by path from this suite's folder."""


def load_suite(folder: Path, *, drafts: bool = False, network: bool | None = None) -> list[Task]:
    """The tasks of a suite, in order of id; or the one task, if `folder` is a task's."""
    tasks: dict[str, Task] = {}
    for found in _task_folders(folder, seen=set()):
        task = load_task(found, drafts=drafts, network=network)
        if other := tasks.get(task.id):
            raise InputError(f"{other.folder} and {found} are both called `{task.id}`. Rename one.")
        tasks[task.id] = task
    if not tasks:
        raise InputError(
            f"{folder}: no folder in it holds a {SETTINGS}. `scaffoldbench tasks new` makes one."
        )
    return [tasks[name] for name in sorted(tasks)]


def load_task(folder: Path, *, drafts: bool = False, network: bool | None = None) -> Task:
    """`drafts` admits a task that cannot be run yet, for `tasks check` to complete or explain."""
    if is_harbor_task(folder) and not (folder / STATEMENT).exists():
        return load_harbor_task(folder, network)
    path = folder / SETTINGS
    merged = _inherit(read_suite(folder.resolve().parent), _read(path, TaskFile))
    settings = validate(SuiteFile, merged, path)
    if not settings.tests.command.strip():
        raise InputError(f"{path}: `tests.command` is missing. Add the command that runs the hidden tests.")
    gold_patch, test_patch = read_patch(folder / GOLD_PATCH), read_patch(folder / TEST_PATCH)
    for name in settings.tests.inline:
        if not name.endswith(".rs") or name not in changed_paths(test_patch):
            raise InputError(
                f"{path}: `tests.inline` names `{name}`. List only Rust files that {TEST_PATCH} changes."
            )
    fail_to_pass, pass_to_pass = _test_lists(settings.tests, path)
    task = Task(
        id=folder.resolve().name,
        statement=read_text(folder / STATEMENT, limit=MAX_STATEMENT_BYTES).strip(),
        recipe=_recipe(settings, folder).for_patches(gold_patch, test_patch),
        tests=CommandTests(settings.tests.command, settings.tests.timeout, settings.tests.inline),
        gold_patch=gold_patch,
        test_patch=test_patch,
        fail_to_pass=fail_to_pass,
        pass_to_pass=pass_to_pass,
        repo=settings.repo,
        category=settings.category,
        difficulty=settings.difficulty,
        origin=settings.origin,
        folder=folder,
        carving=settings.carve,
    )
    if task.carving and not (task.recipe.source and bool(gold_patch) == bool(task.recipe.seed_patch)):
        raise InputError(
            f"{path}: a task with `[carve]` needs a `[source]`, and both or neither of {GOLD_PATCH} and "
            f"{SEED_PATCH}. With neither, they are derived."
        )
    if not drafts and not task.statement:
        raise InputError(f"{folder / STATEMENT}: empty. Describe the problem there.")
    if not drafts and task.lacks_test_lists:
        raise InputError(
            f"{path}: `tests.fail_to_pass` is empty, so no test would judge a patch. "
            f"Fill it in with: scaffoldbench tasks check {folder}"
        )
    return task


def read_suite(folder: Path) -> dict[str, Any]:
    """What a suite's file says. A suite needs none."""
    return _read(folder / SUITE, SuiteFile) if (folder / SUITE).exists() else {}


def write_task(task: Task, folder: Path, settings: dict[str, Any] | None = None) -> None:
    """Store a task with `CommandTests` so that `load_task` gives it back. The folder's name is its id."""
    import tomlkit

    write_atomically(folder / STATEMENT, f"{task.statement}\n".encode())
    patches = {GOLD_PATCH: task.gold_patch, TEST_PATCH: task.test_patch, SEED_PATCH: task.recipe.seed_patch}
    for name, patch in patches.items():
        if patch:
            write_atomically(folder / name, patch)
        else:
            (folder / name).unlink(missing_ok=True)
    # Last, because it is what makes the folder a task.
    write_atomically(folder / SETTINGS, tomlkit.dumps(settings or settings_of(task)).encode())


def settings_of(task: Task) -> dict[str, Any]:
    """What a task's `task.toml` holds."""
    recipe = task.recipe
    labels = {
        key: value for key in ("repo", "category", "difficulty", "origin") if (value := getattr(task, key))
    }
    tables = {
        "source": recipe.source.model_dump(mode="json") if recipe.source else {},
        "environment": environment_table(recipe),
        "carve": _carve_table(task.carving) if task.carving else {},
        "tests": {
            "command": toml_value(task.tests.command),
            **({"timeout": task.tests.timeout} if task.tests.timeout else {}),
            **({"inline": list(task.tests.inline)} if task.tests.inline else {}),
            "fail_to_pass": _one_a_line(task.fail_to_pass),
            "pass_to_pass": _one_a_line(task.pass_to_pass),
        },
    }
    return {"format_version": FORMAT_VERSION, **labels, **{name: t for name, t in tables.items() if t}}


def environment_table(recipe: Recipe) -> dict[str, Any]:
    """A recipe as the `[environment]` table of a task's file."""
    table = recipe.model_dump(mode="json", include=set(EnvironmentTable.model_fields), exclude_defaults=True)
    return {key: toml_value(value) for key, value in table.items()}


def toml_value(value: Any) -> Any:
    """The value for tomlkit, with each script of several lines written on several lines."""
    import tomlkit

    if isinstance(value, dict):
        return {key: toml_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [toml_value(item) for item in value]
    is_script = isinstance(value, str) and "\n" in value.strip() and value.replace("\n", "").isprintable()
    if is_script and "'''" not in value:
        return tomlkit.value(f"'''\n{value}'''")
    return value


def write_test_lists(folder: Path, fail_to_pass: Sequence[str], pass_to_pass: Sequence[str]) -> None:
    """Set the two lists in a task's settings, keeping its comments and layout."""
    import tomlkit

    path = folder / SETTINGS
    document = tomlkit.parse(read_text(path))
    tests = document.setdefault("tests", tomlkit.table())
    tests["fail_to_pass"] = _one_a_line(fail_to_pass)
    tests["pass_to_pass"] = _one_a_line(pass_to_pass)
    write_atomically(path, tomlkit.dumps(document).encode())


def _test_lists(tests: TestsTable, path: Path) -> tuple[tuple[str, ...], tuple[str, ...]]:
    if not (tests.all and (tests.fail_to_pass or tests.pass_to_pass)):
        return tests.fail_to_pass, tests.pass_to_pass
    every = read_all_tests(Path(tests.all))
    failing = expanded(tests.fail_to_pass, every, f"{path}: `tests.fail_to_pass`")
    passing = expanded(tests.pass_to_pass, every, f"{path}: `tests.pass_to_pass`")
    others = tuple(sorted({*every} - {*failing, *passing}))
    return failing or others, passing or others


def _carve_table(carving: Carving) -> dict[str, Any]:
    functions = {path: _one_a_line(names) for path, names in carving.functions.items()}
    return {**carving.model_dump(exclude_none=True), "functions": functions}


def _one_a_line(tests: Sequence[str]) -> Any:
    import tomlkit

    array = tomlkit.array()
    array.extend(tests)
    return array.multiline(True)


def _task_folders(folder: Path, seen: set[Path], depth: int = 0) -> Iterator[Path]:
    if depth > MAX_SETTINGS_DEPTH:
        raise too_deep(f"{folder.resolve()}: `include`", MAX_SETTINGS_DEPTH)
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    if (folder / SETTINGS).exists():
        yield folder
        return
    for name in read_suite(folder).get("include", ()):
        if not (folder / name).is_dir():
            raise InputError(
                f"{folder / SUITE}: `include` names `{name}`, which is no folder. Correct the path."
            )
        yield from _task_folders(folder / name, seen, depth + 1)
    for child in sorted(folder.glob("[!.]*/")):
        if (child / SETTINGS).exists():
            yield from _task_folders(child, seen)
        elif (child / STATEMENT).exists() or is_harbor_task(child):
            raise InputError(f"{child}: has a statement but no {SETTINGS}. Add one, or move the folder away.")


def _read(path: Path, model: type[TaskFile]) -> dict[str, Any]:
    """One file's settings, with whole paths. Validated alone, so that an error names the right file."""
    settings = read_toml(path)
    version = settings.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(f"{path}: format {version} comes from a later scaffoldbench. Upgrade to read it.")
    validate(model, settings, path)
    for table, key in (
        ("source", "path"),
        ("source", "git"),
        ("environment", "dockerfile"),
        ("tests", "all"),
    ):
        value = settings.get(table, {}).get(key)
        # As for git, a colon before any slash makes it an address.
        if value is not None and not (key == "git" and re.match(r"[^/]+:", value)):
            settings[table][key] = str((path.parent / expand_home(value)).resolve())
    return settings


def _inherit(suite: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """A task that names its own source, or its own base, does not also get the suite's."""
    if own.get("source", {}).keys() & {"path", "git", "sdist"}:
        suite.pop("source", None)
    if own.get("environment", {}).keys() & {"image", "dockerfile"}:
        suite = merge(suite, {"environment": {"image": None, "dockerfile": None}})
    return merge(suite, own)


def _recipe(settings: TaskFile, folder: Path) -> Recipe:
    path, environment = folder / SETTINGS, settings.environment
    source = _source(settings.source, path)
    if environment.image and environment.dockerfile:
        raise InputError(f"{path}: `environment` has both `image` and `dockerfile`. Keep one.")
    if not (source or environment.image or environment.dockerfile):
        raise InputError(
            f"{path}: `[source]` is missing. Add it, or name an image that holds the repository."
        )
    if environment.dependencies and not source:
        raise InputError(f"{path}: `environment.dependencies` reads its manifests from `[source]`. Add one.")
    fields = {**dict(environment), "source": source, "seed_patch": read_patch(folder / SEED_PATCH)}
    return validate(Recipe, fields, path)


def _source(table: SourceTable, path: Path) -> Source | None:
    given = table.model_dump(exclude_none=True)
    if not given:
        return None
    kinds: tuple[type[Source], ...] = (FolderSource, GitSource, SdistSource)
    for kind in kinds:
        if given.keys() == kind.model_fields.keys():
            return validate(kind, given, f"{path}, [source]")
    raise InputError(
        f"{path}: `[source]` has {', '.join(f'`{key}`' for key in given)}. "
        "Give `path` alone, or `git` and `commit`, or `sdist` and `sha256`."
    )


def read_patch(path: Path) -> bytes:
    """A patch's exact bytes, less what an editor or PowerShell did to the whole file."""
    if not path.exists():
        return b""
    patch = read_bytes(path, limit=MAX_PATCH_BYTES).removeprefix(codecs.BOM_UTF8)
    if patch.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        patch = read_text(path).encode()
    # Git ends its own headers with a bare line feed, even in a patch to a CRLF file.
    if re.search(rb"^(diff --git |\+\+\+ )[^\r\n]*\r\n(?![-+ \\])", patch, re.MULTILINE):
        patch = patch.replace(b"\r\n", b"\n")
    if re.search(rb"^@@ [^@\n]*?\d{%d}" % (MAX_DIGITS + 1), patch, re.MULTILINE):
        raise too_many_digits(path)
    if not patch.strip():
        return b""
    return patch if patch.endswith(b"\n") else patch + b"\n"
