"""From `mask:keep=5` or `mine.py:compact` to a compactor, checked before the run."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import BaseModel, create_model

from scaffoldbench.config import Config, Spec, suggest, validate
from scaffoldbench.context.compaction_context import CompactionContext
from scaffoldbench.context.protocol import Compactor
from scaffoldbench.errors import InputError
from scaffoldbench.files import content_hash
from scaffoldbench.lookup import import_object, is_import_path, user_code_hash
from scaffoldbench.record.messages import Request

BUILTIN = {
    "none": "drop:NoCompaction",
    "drop_thinking": "drop:DropThinking",
    "fifo": "drop:Fifo",
    "mask": "mask:Mask",
    "selective": "mask:Selective",
    "summary": "summary:Summary",
    "hybrid": "summary:Hybrid",
    "state": "summary:State",
    "server": "server:Server",
}


@dataclass(frozen=True)
class Strategy:
    spec: str
    content: dict[str, Any]
    """All that decides what it does, for the arm's hash."""
    new: Callable[[], Compactor]

    def check(self, model: str, window: int | None) -> None:
        """Raise an `InputError` if it cannot work with this model and window, or lacks a key."""
        if check := getattr(self.new(), "check", None):
            check(model, window)


@dataclass
class FunctionCompactor:
    """Wraps `function(request, context, *, parameter, ...)`."""

    name: str
    function: Callable[..., Request]
    parameters: dict[str, Any]

    def compact(self, request: Request, context: CompactionContext) -> Request:
        return self.function(request, context, **self.parameters)


def load_compactor(spec: str) -> Strategy:
    parsed = Spec.parse(spec)
    source = f"compaction `{spec}`"
    if parsed.name in BUILTIN:
        maker = import_object(f"{__package__}.strategies.{BUILTIN[parsed.name]}")
        code = None if parsed.name == "none" else _builtin_source()
    elif is_import_path(parsed.name):
        maker = import_object(parsed.name)
        code = user_code_hash(parsed.name)
    else:
        raise InputError(f"There is no compaction `{parsed.name}`. {suggest(parsed.name, BUILTIN)}")
    settings = validate(_settings_of(maker, source), dict(parsed.parameters), source)
    try:
        _make(maker, settings)
    except Exception as error:
        raise InputError(f"{source} cannot be made: {type(error).__name__}: {error}") from error
    parameters = settings.model_dump(mode="json", fallback=repr)
    return Strategy(
        spec, {"name": parsed.name, "parameters": parameters, "source": code}, partial(_make, maker, settings)
    )


def _builtin_source() -> str:
    """The strategies share their parts, so a change to any of them makes a new arm."""
    return content_hash(*(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))))


def _settings_of(maker: Any, source: str) -> type[BaseModel]:
    """A model of what may follow the name: a class's arguments, or a function's after the first two."""
    if hasattr(maker, "compact"):
        if not inspect.isclass(maker):
            return Config
        if issubclass(maker, BaseModel):
            return maker
        function, fixed = maker.__init__, 1
    elif inspect.isfunction(maker) and len(inspect.signature(maker).parameters) >= 2:
        function, fixed = maker, 2
    else:
        raise InputError(
            f"{source} is not a compactor. Name a function `(request, context)`, or a class with "
            "the method `compact(request, context)`."
        )
    try:
        hints = get_type_hints(function, include_extras=True)
    except NameError:  # a name imported only for the type checker
        hints = {}
    fields: dict[str, Any] = {
        p.name: (
            hints.get(p.name, str if p.default in (p.empty, None) else type(p.default)),
            ... if p.default is p.empty else p.default,
        )
        for p in list(inspect.signature(function).parameters.values())[fixed:]
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    }
    return create_model(maker.__name__, __base__=Config, **fields)


def _make(maker: Any, settings: BaseModel) -> Any:
    if inspect.isfunction(maker):
        return FunctionCompactor(maker.__name__, maker, dict(settings))
    if not inspect.isclass(maker):
        return copy.deepcopy(maker)
    return copy.deepcopy(settings) if isinstance(settings, maker) else maker(**dict(settings))
