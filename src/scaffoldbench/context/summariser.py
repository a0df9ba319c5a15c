"""Asking a model for a summary. The call is charged to the trial."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from scaffoldbench.errors import TrialEnded
from scaffoldbench.model.load import context_window, load_model
from scaffoldbench.model.protocol import Model, ModelSession
from scaffoldbench.record.messages import Message, Request, Text

EXTRACTIVE = "extractive"
"""Given in place of a model's name, for a summary that is extracted by rule."""

ASSUMED_WINDOW = 128_000
"""The context window to assume when the real one is unknown."""

# The rest is for the instructions, the answer, and text that is denser than estimated.
_INPUT_SHARE = 0.55


@cache
def shared_model(spec: str) -> Model:
    """One client for all the trials that summarise with it."""
    return load_model(spec)


@dataclass(frozen=True)
class Summariser:
    """Makes summarising calls. `spec` names a model or `extractive`; `None` means the agent's own model."""

    session: ModelSession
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
        """The model's answer. `None` if there is no model, or if it refused, overflowed or gave no text."""
        if (model := self._choose(spec)) is None:
            return None
        request = Request(
            system=(Text(text=instructions),),
            messages=(Message.user(text, "summaries_and_memory"),),
            options={"cache": False},  # no later request begins as this one does
        )
        try:
            reply = self.session.ask(request, role="summariser", model=model)
        except TrialEnded as ended:
            if ended.stop != "context_overflow":
                raise
            return None
        return None if reply.stop == "refusal" else reply.message.text.strip() or None

    def _choose(self, spec: str | None) -> Model | None:
        if spec == EXTRACTIVE:
            return None
        model = self.load(spec) if spec else self.session.model
        return None if getattr(model, "builtin", False) else model
