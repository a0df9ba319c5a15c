"""Finding experiments, runners, scaffolds and tasks by name: in the project folder, then built in."""

import importlib.util
import sys
from pathlib import Path
from typing import Literal

from scaffoldbench.config import suggest
from scaffoldbench.errors import InputError

Kind = Literal["evals", "runners", "scaffolds", "tasks"]


def builtin_root() -> Path:
    """Where the built-in files are: inside the package in a wheel, at the top of a checkout."""
    package = Path(__file__).parent
    return package / "builtin" if (package / "builtin").is_dir() else package.parents[1]


def names(kind: Kind) -> list[str]:
    pattern = "*/" if kind == "tasks" else "*.toml"
    return sorted({path.stem for root in (Path(), builtin_root()) for path in (root / kind).glob(pattern)})


def find(kind: Kind, name: str, *, skip: Path | None = None) -> Path:
    """The file (for `tasks`, the folder) that a name or a path refers to.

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


def require_extra(extra: str, *modules: str) -> None:
    """Name a missing optional dependency before any work starts."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise InputError(
                f"`{module}` is not installed. Run: {sys.executable} -m pip install 'scaffoldbench[{extra}]'"
            )
