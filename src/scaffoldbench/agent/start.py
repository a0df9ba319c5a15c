"""Putting an agent together for one trial."""

from dataclasses import dataclass

from scaffoldbench.agent.loop import Agent
from scaffoldbench.agent.scaffold import Scaffold
from scaffoldbench.context.load import Strategy
from scaffoldbench.context.memory import Memory
from scaffoldbench.context.window import Window
from scaffoldbench.model.ledger import Ledger
from scaffoldbench.model.protocol import Model
from scaffoldbench.record.events import End
from scaffoldbench.record.manifest import Limits
from scaffoldbench.record.trace import TraceWriter
from scaffoldbench.sandbox.protocol import Sandbox
from scaffoldbench.tools.protocol import Workspace


@dataclass(frozen=True)
class Design:
    """All that decides how an agent behaves, but for its model."""

    scaffold: Scaffold
    strategy: Strategy
    limits: Limits
    context_window: int | None = None


def solve(
    statement: str, design: Design, model: Model, sandbox: Sandbox, ledger: Ledger, trace: TraceWriter
) -> End:
    """Let an agent work in `sandbox`, and say why it stopped. The caller writes that to the trace."""
    scaffold, limits = design.scaffold, design.limits
    window = Window(
        design.strategy.new(), scaffold.settings.output, design.context_window, model, ledger, trace
    )

    def timeout() -> float:
        return max(1.0, min(limits.command_seconds, ledger.seconds_left))

    workspace = Workspace(sandbox, statement, timeout)
    workspace.once(Memory, lambda: window.memory)
    with workspace.cleanup:
        return Agent(scaffold, model, workspace, window, ledger, trace, limits.max_steps).run()
