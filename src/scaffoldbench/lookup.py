"""Finding things by name: in the user's lab (the current folder) first, then among the built-ins."""

import importlib
import importlib.util
import inspect
import sys
import threading
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from scaffoldbench.config import suggest
from scaffoldbench.errors import InputError
from scaffoldbench.files import content_hash

Kind = Literal["evals", "runners", "scaffolds", "tasks"]

_importing = threading.RLock()


def builtin_root() -> Path:
    """Where the built-in lab is: inside the package in a wheel, at the top of a checkout."""
    package = Path(__file__).parent
    return package / "builtin" if (package / "builtin").is_dir() else package.parents[1]


def names(kind: Kind) -> list[str]:
    pattern = "*/" if kind == "tasks" else "*.toml"
    return sorted({path.stem for root in (Path(), builtin_root()) for path in (root / kind).glob(pattern)})


def find(kind: Kind, name: str, *, skip: Path | None = None) -> Path:
    """The file (for `tasks`, the folder) that a name or a path stands for.

    `skip` lets a user's `bash.toml` extend the built-in of the same name.
    """
    if kind == "tasks":
        candidates = [Path(kind, name), Path(name), builtin_root() / kind / name]
    elif name.lower().endswith(".toml"):
        candidates = [Path(name), Path(kind, name), builtin_root() / kind / name]
    else:
        candidates = [root / kind / f"{name}.toml" for root in (Path(), builtin_root())]
    for path in candidates:
        if name and path.exists() and not (skip and path.samefile(skip)):
            return path
    raise InputError(f"There is no `{name}` in {kind}/ or among the built-ins. {suggest(name, names(kind))}")


def is_import_path(name: str) -> bool:
    return ":" in name


def import_object(reference: str, *, relative_to: Path = Path()) -> Any:
    """What `module:attr` or `file.py:attr` names."""
    location, _, attribute = reference.rpartition(":")
    module = _import_module(reference, relative_to)
    if not hasattr(module, attribute):
        public = (name for name in vars(module) if not name.startswith("_"))
        raise InputError(f"{location} has no `{attribute}`. {suggest(attribute, public)}")
    return getattr(module, attribute)


def user_code_hash(reference: str, *, relative_to: Path = Path()) -> str:
    """A key for the file that a reference names, and those that define the object and its decorator."""
    found = import_object(reference, relative_to=relative_to)
    parts = _import_module(reference, relative_to), found, inspect.unwrap(found)
    return content_hash(*map(source_hash, parts))


def source_hash(thing: object) -> str:
    """A key for the file that defines a module, a function, a class or an instance's class."""
    has_file = inspect.ismodule(thing) or inspect.isclass(thing) or inspect.isroutine(thing)
    defined: Any = thing if has_file else type(thing)
    try:
        return content_hash(Path(inspect.getfile(defined)).read_bytes())
    except (OSError, TypeError):  # typed at a prompt, or compiled
        return content_hash(defined.__name__)


def _import_module(reference: str, relative_to: Path) -> ModuleType:
    location = reference.rpartition(":")[0]
    try:
        if not location.endswith(".py"):
            return importlib.import_module(location)
        beside = relative_to / location
        return _import_file(beside if beside.exists() else Path(location))
    except Exception as error:
        raise InputError(f"`{reference}` cannot be imported: {type(error).__name__}: {error}") from error


def _import_file(path: Path) -> ModuleType:
    source = path.read_bytes()
    name = f"scaffoldbench_user_{content_hash(str(path.resolve()), source)}"
    with _importing:
        if name not in sys.modules:
            module = sys.modules[name] = ModuleType(name)
            module.__file__ = str(path.resolve())
            try:
                # Not through the import system, whose bytecode cache misses an edit made within a second.
                exec(compile(source, module.__file__, "exec", dont_inherit=True), vars(module))
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]


def require_extra(extra: str, *modules: str) -> None:
    """Name a missing optional dependency before any work starts."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise InputError(
                f"`{module}` is not installed. Run: {sys.executable} -m pip install 'scaffoldbench[{extra}]'"
            )
