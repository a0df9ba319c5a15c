"""When a strategy acts."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, model_validator

from scaffoldbench.config import Config
from scaffoldbench.context.compaction_context import CompactionContext
from scaffoldbench.context.summariser import ASSUMED_WINDOW
from scaffoldbench.record.messages import Request

DEFAULT_SHARE = 0.75
_REGROWTH = 0.2


def _parse_size(value: Any) -> float:
    text = str(value).strip().lower().replace("_", "")
    try:
        size = float(text.rstrip("%k")) * {"%": 0.01, "k": 1000}.get(text[-1], 1)
    except ValueError:
        size = -1
    if not (0 <= size <= 1 or (100 <= size < 1e9 and not text.endswith("%"))):
        raise ValueError("give a share of the window (0.75 or 75%), or 100 tokens or more (20000 or 20k).")
    return size


Size = Annotated[float, BeforeValidator(_parse_size)]
"""Up to 1, a share of the window. Above that, tokens."""


def in_tokens(size: float, window: int | None) -> int:
    return round(size if size > 1 else size * (window or ASSUMED_WINDOW))


class Triggered(Config):
    """Acts at a size or a boundary, whichever comes first, and always before the window overflows."""

    name: ClassVar[str]

    at: Size = DEFAULT_SHARE
    on: Literal["plan", "tests"] | None = None
    """`plan`: the agent ticked off a step of its plan. `tests`: a test run passed."""
    _next_tokens: float = 0

    @model_validator(mode="before")
    @classmethod
    def _wait_for_the_boundary(cls, data: Any) -> Any:
        # A strategy that by default acts at any size would never be left anything to do at the boundary.
        return {"at": DEFAULT_SHARE, **data} if "on" in data else data

    def compact(self, request: Request, context: CompactionContext) -> Request:
        if not self.due(context):
            return context.view
        return self.settle(self.shrink(request, context), context)

    def settle(self, view: Request, context: CompactionContext) -> Request:
        view = context.fit(view)
        if self.at:
            # If what must stay is over the threshold, acting again at once would void the cache every turn.
            self._next_tokens = context.count(view) + _REGROWTH * self.threshold(context)
        return view

    def shrink(self, request: Request, context: CompactionContext) -> Request:
        raise NotImplementedError

    def threshold(self, context: CompactionContext) -> int:
        return in_tokens(self.at, context.window)

    def forced(self, context: CompactionContext) -> bool:
        return context.crowded or self.on in context.boundaries

    def due(self, context: CompactionContext) -> bool:
        return self.forced(context) or context.tokens >= max(self.threshold(context), self._next_tokens)


class Batched(Triggered):
    """Acts on the turns before the last `keep`, and only once `batch` more of them have gathered."""

    at: Size = 0
    keep: int = Field(default=10, ge=1)
    batch: int = Field(default=10, ge=1)
    _treated: int = 0

    def due(self, context: CompactionContext) -> bool:
        old = context.step - 1 - self.keep
        if self.forced(context) or (old - self._treated >= self.batch and super().due(context)):
            self._treated = max(0, old)
            return True
        return False
