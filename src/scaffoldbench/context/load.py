"""Loading the compaction strategy that `mask:keep=5` or `mine.py:compact` names."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

from pydantic import BaseModel

from scaffoldbench.config import Config, Spec, suggest, validate
from scaffoldbench.context.compaction_context import CompactionContext
from scaffoldbench.context.protocol import Compactor
from scaffoldbench.errors import InputError
from scaffoldbench.record.messages import Request
from scaffoldbench.user_code import UserCode, construct, import_object, is_import_path, settings_model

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
    """A compaction strategy with its parameters checked. It makes a compactor for each agent."""

    spec: str
    found: Any
    """The class, function or object that was named."""
    settings: BaseModel
    code: UserCode | None
    """`None` for a built-in strategy."""

    @property
    def name(self) -> str:
        return Spec.parse(self.spec).name

    @property
    def given(self) -> set[str]:
        """The parameters that follow its name."""
        return set(Spec.parse(self.spec).parameters)

    def new(self) -> Compactor:
        if inspect.isfunction(self.found):
            return FunctionCompactor(self.found.__name__, self.found, dict(self.settings))
        if not inspect.isclass(self.found):
            return cast(Compactor, copy.deepcopy(self.found))
        if isinstance(self.settings, self.found):
            return cast(Compactor, copy.deepcopy(self.settings))
        return cast(Compactor, construct(self.found, dict(self.settings), f"compaction `{self.spec}`"))

    def check(self, model: str, window: int | None) -> None:
        """Raise an `InputError` if it cannot work with this model and window, or lacks a key."""
        if check := getattr(self.new(), "check", None):
            check(model, window)

    def content(self, *, for_id: bool) -> dict[str, Any]:
        """What decides its behaviour. See `experiment/identity.py`."""
        sparse = for_id and not self.code
        parameters = self.settings.model_dump(mode="json", fallback=repr, exclude_defaults=sparse)
        if not self.code:
            return {"name": self.name, "parameters": parameters}
        name = self.code.name if for_id else self.name
        return {"name": name, "parameters": parameters, "source": self.code.hash(for_id=for_id)}


@dataclass
class FunctionCompactor:
    """A `Compactor` made of `function(request, context, *, parameter, ...)`."""

    name: str
    function: Callable[..., Request]
    parameters: dict[str, Any]

    def compact(self, request: Request, context: CompactionContext) -> Request:
        return self.function(request, context, **self.parameters)


def load_compactor(spec: str) -> Strategy:
    parsed = Spec.parse(spec)
    source = f"compaction `{spec}`"
    if parsed.name not in BUILTIN and not is_import_path(parsed.name):
        raise InputError(f"There is no compaction `{parsed.name}`. {suggest(parsed.name, BUILTIN)}")
    code = None if parsed.name in BUILTIN else UserCode.load(parsed.name)
    found = code.found if code else import_object(f"{__package__}.strategies.{BUILTIN[parsed.name]}")
    strategy = Strategy(
        spec, found, validate(_settings_of(found, source), dict(parsed.parameters), source), code
    )
    try:
        strategy.new()
    except TypeError as error:  # an object that cannot be copied for each agent
        raise InputError(f"{source} cannot be made: {error}. Name its class.") from error
    return strategy


def _settings_of(found: Any, source: str) -> type[BaseModel]:
    """A model of what may follow the name: a class's arguments, or a function's after the first two."""
    if hasattr(found, "compact"):
        if not inspect.isclass(found):
            return Config
        return found if issubclass(found, BaseModel) else settings_model(found.__init__, skip=1)
    if inspect.isfunction(found) and len(inspect.signature(found).parameters) >= 2:
        return settings_model(found, skip=2)
    raise InputError(
        f"{source} is not a compactor. Name a function `(request, context)`, or a class with "
        "the method `compact(request, context)`."
    )
