"""Loading the user's own Python, named as `module:attr` or `file.py:attr`, and hashing it."""

import importlib
import inspect
import io
import sys
import threading
import tokenize
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Self, get_type_hints

from pydantic import BaseModel, create_model

from scaffoldbench.config import Config, suggest, validate
from scaffoldbench.errors import InputError
from scaffoldbench.files import content_hash

_importing = threading.RLock()


@dataclass(frozen=True)
class UserCode:
    """An imported object, with the source of the file that was named and of those that define it."""

    name: str
    found: Any
    _sources: tuple[bytes | str, ...]

    @classmethod
    def load(cls, import_path: str, source: str = "") -> Self:
        """`source` says where the user wrote `import_path`, for errors."""
        try:
            found, module = import_object(import_path), _import_module(import_path)
        except InputError as error:
            raise InputError(f"{source}: {error}" if source else str(error)) from error
        # Where the object is an instance of one of our classes, our source is no part of the user's code.
        parts = (part for part in (module, found, inspect.unwrap(found)) if not _is_ours(part))
        return cls(import_path.rpartition(":")[2], found, tuple(map(_source, parts)))

    def hash(self, *, for_id: bool) -> str:
        """Of the files' exact bytes or, for an id, of the object's name and the code without comments."""
        if not for_id:
            return content_hash(*map(content_hash, self._sources))
        return content_hash(
            self.name, *(without_comments(s) if isinstance(s, bytes) else s for s in self._sources)
        )


def is_import_path(name: str) -> bool:
    return ":" in name


def import_object(import_path: str) -> Any:
    location, _, attribute = import_path.rpartition(":")
    module = _import_module(import_path)
    if not hasattr(module, attribute):
        public = (name for name in vars(module) if not name.startswith("_"))
        raise InputError(f"{location} has no `{attribute}`. {suggest(attribute, public)}")
    return getattr(module, attribute)


def construct(found: Any, settings: Mapping[str, Any], source: str, *arguments: object) -> Any:
    """Call a class or a factory function with `settings`. Any other object is returned as it is."""
    if inspect.isclass(found) and issubclass(found, BaseModel):
        return validate(found, dict(settings), source)
    if not (inspect.isclass(found) or inspect.isroutine(found)):
        if settings:
            raise InputError(f"{source}: this names an object, which takes no settings. Name its class.")
        return found
    try:
        return found(*arguments, **settings)
    except InputError:
        raise
    except Exception as error:  # a user's constructor can raise anything
        raise InputError(f"{source} cannot be made: {type(error).__name__}: {error}") from error


def parameters_model(
    name: str, parameters: Iterable[inspect.Parameter], type_of: Callable[[inspect.Parameter], Any]
) -> type[BaseModel]:
    """A pydantic model that validates values for some of a function's parameters."""
    fields: dict[str, Any] = {
        p.name: (type_of(p), ... if p.default is p.empty else p.default)
        for p in parameters
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    }
    return create_model(name, __base__=Config, **fields)


def settings_model(
    function: Callable[..., Any], *, skip: int, supplied: Container[str] = ()
) -> type[BaseModel]:
    """A model of the parameters after the first `skip`, except those that the harness has `supplied`.

    A parameter with no annotation has the type of its default.
    """
    try:
        hints = get_type_hints(function, include_extras=True)
    except NameError:  # a name imported only for the type checker
        hints = {}

    def type_of(p: inspect.Parameter) -> Any:
        return hints.get(p.name, str if p.default in (p.empty, None) else type(p.default))

    parameters = list(inspect.signature(function).parameters.values())[skip:]
    return parameters_model(function.__name__, (p for p in parameters if p.name not in supplied), type_of)


def source_hash(thing: object) -> str:
    """A hash of the file that defines a module, a function, a class or an instance's class."""
    return content_hash(_source(thing))


def without_comments(source: bytes) -> bytes:
    """Python source without comments, blank lines and carriage returns. Anything else is left unchanged."""
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(source).readline)
        lines = io.StringIO(source.decode(encoding), newline=None).readlines()
        tokens = list(tokenize.generate_tokens(iter(lines).__next__))
    except (SyntaxError, ValueError, tokenize.TokenError):
        return source
    # Tokens differ between versions of Python, so they only locate what to cut from the text.
    for token in tokens:
        row, column = token.start
        if token.type in (tokenize.COMMENT, tokenize.NL, tokenize.NEWLINE) and row <= len(lines):
            code = lines[row - 1][:column].rstrip()
            lines[row - 1] = f"{code}\n" if code else ""
    return "".join(lines).encode()


def _is_ours(thing: object) -> bool:
    module = inspect.getmodule(thing)
    return module is not None and module.__name__.startswith(f"{__package__}.")


def _source(thing: object) -> bytes | str:
    """The file that defines it or, for what was typed at a prompt or compiled, its name."""
    has_file = inspect.ismodule(thing) or inspect.isclass(thing) or inspect.isroutine(thing)
    defined: Any = thing if has_file else type(thing)
    try:
        return Path(inspect.getfile(defined)).read_bytes()
    except (OSError, TypeError):
        return str(defined.__name__)


def _import_module(import_path: str) -> ModuleType:
    location = import_path.rpartition(":")[0]
    try:
        return _import_file(Path(location)) if location.endswith(".py") else importlib.import_module(location)
    except Exception as error:
        raise InputError(f"`{import_path}` cannot be imported: {type(error).__name__}: {error}") from error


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
