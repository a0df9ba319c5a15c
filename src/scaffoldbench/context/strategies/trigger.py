"""Base classes that decide when a compactor runs: at a size, at a boundary, or every few turns."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, model_validator

from scaffoldbench.config import Config
from scaffoldbench.context.compaction_context import SCHEDULED, CompactionContext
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


ContextSize = Annotated[float, BeforeValidator(_parse_size)]
"""A fraction of the window if it is at most 1, and otherwise a number of tokens."""


def in_tokens(size: float, window: int | None) -> int:
    return round(size if size > 1 else size * (window or ASSUMED_WINDOW))


class TriggeredCompactor(Config):
    """A compactor that runs at the size `at` or the boundary `on`, and always before an overflow."""

    name: ClassVar[str]

    at: ContextSize = DEFAULT_SHARE
    on: Literal["plan", "tests"] | None = None
    """`plan`: the agent ticked off a step of its plan. `tests`: a test run passed."""
    _next_tokens: float = 0

    @model_validator(mode="before")
    @classmethod
    def _default_size_with_boundary(cls, data: Any) -> Any:
        # With `on`, a default of `at = 0` would compact all the time and leave nothing for the boundary.
        return {"at": DEFAULT_SHARE, **data} if "on" in data else data

    def compact(self, request: Request, context: CompactionContext) -> Request:
        if not self.due(context):
            return context.view
        return self.finish(self.shrink(request, context), context)

    def finish(self, view: Request, context: CompactionContext) -> Request:
        """Make `view` fit the window, and set the size at which to compact next."""
        view = context.fit(view)
        if self.at:
            # Wait for some growth, or a view still over the threshold would be compacted at every step.
            self._next_tokens = context.count(view) + _REGROWTH * self.threshold(context)
        return view

    def shrink(self, request: Request, context: CompactionContext) -> Request:
        raise NotImplementedError

    def threshold(self, context: CompactionContext) -> int:
        return in_tokens(self.at, context.window)

    def scheduled(self, context: CompactionContext) -> bool:
        """Whether its own settings call for a compaction now."""
        is_large = context.tokens >= max(self.threshold(context), self._next_tokens)
        return is_large or self.on in context.boundaries

    def due(self, context: CompactionContext) -> bool:
        if scheduled := self.scheduled(context):
            context.details[SCHEDULED] = True
        return scheduled or context.crowded


class BatchedCompactor(TriggeredCompactor):
    """A compactor that runs each time `batch` more turns have become older than the last `keep`."""

    at: ContextSize = 0
    keep: int = Field(default=10, ge=1)
    batch: int = Field(default=10, ge=1)
    _compacted_turns: int = 0

    def scheduled(self, context: CompactionContext) -> bool:
        has_batch = self._old_turns(context) - self._compacted_turns >= self.batch
        return (has_batch and super().scheduled(context)) or self.on in context.boundaries

    def due(self, context: CompactionContext) -> bool:
        if due := super().due(context):
            self._compacted_turns = self._old_turns(context)
        return due

    def _old_turns(self, context: CompactionContext) -> int:
        return max(0, context.step - 1 - self.keep)
