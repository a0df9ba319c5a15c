"""What an agent shares with its subagents."""

from collections.abc import Callable
from dataclasses import dataclass

from scaffoldbench.context.window import Window
from scaffoldbench.model.ledger import Ledger
from scaffoldbench.model.protocol import Model
from scaffoldbench.record.trace import TraceWriter
from scaffoldbench.tools.protocol import Workspace


@dataclass(frozen=True)
class Surroundings:
    model: Model
    ledger: Ledger
    workspace: Workspace
    new_window: Callable[[TraceWriter], Window]
