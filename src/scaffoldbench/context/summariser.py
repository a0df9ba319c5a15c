"""Asking a model to summarise, at the trial's expense."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from scaffoldbench.errors import TrialEnded
from scaffoldbench.model.ledger import Ledger
from scaffoldbench.model.load import context_window, load_model
from scaffoldbench.model.protocol import Model
from scaffoldbench.record.messages import Message, Request, Text
from scaffoldbench.record.trace import TraceWriter

EXTRACTIVE = "extractive"
"""Stands where a model's name would, for a summary made by rule."""

ASSUMED_WINDOW = 128_000
"""What a share is taken of when the window is unknown."""

# The rest is for the instructions, the answer, and text that is denser than estimated.
_INPUT_SHARE = 0.55


@cache
def shared_model(spec: str) -> Model:
    """One client for all the trials that summarise with it."""
    return load_model(spec)


@dataclass(frozen=True)
class Summariser:
    """In each method, `spec` names a model or `extractive`, and `None` stands for the agent's own model."""

    model: Model
    ledger: Ledger
    trace: TraceWriter
    window: int | None
    scale: float
    load: Callable[[str], Model] = shared_model

    def name(self, spec: str | None = None) -> str:
        model = self._choose(spec)
        return model.name if model else EXTRACTIVE

    def room(self, spec: str | None = None) -> int:
        """How many estimated tokens of text one request can carry."""
        own = context_window(spec) if spec and spec != EXTRACTIVE else None
        window = min(filter(None, (own, self.window)), default=ASSUMED_WINDOW)
        return int(window * _INPUT_SHARE / max(1.0, self.scale))

    def ask(self, instructions: str, text: str, spec: str | None = None) -> str | None:
        """The model's answer. `None` if there is no model, or if it refused, overflowed or was mute."""
        if (model := self._choose(spec)) is None:
            return None
        request = Request(
            system=(Text(text=instructions),),
            messages=(Message.user(text, "summaries_and_memory"),),
            options={"cache": False},  # no later request begins as this one does
        )
        try:
            reply = self.ledger.ask(model, request, self.trace, role="summariser")
        except TrialEnded as ended:
            if ended.stop != "context_overflow":
                raise
            return None
        return None if reply.stop == "refusal" else reply.message.text.strip() or None

    def _choose(self, spec: str | None) -> Model | None:
        if spec == EXTRACTIVE:
            return None
        model = self.load(spec) if spec else self.model
        return None if getattr(model, "builtin", False) else model
