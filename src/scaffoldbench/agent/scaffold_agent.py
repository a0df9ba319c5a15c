"""Putting an agent together for one trial."""

from dataclasses import dataclass

from scaffoldbench.agent.features.prompt_injection import PromptInjection
from scaffoldbench.agent.loop import Loop
from scaffoldbench.agent.scaffold import Scaffold
from scaffoldbench.agent.surroundings import Surroundings
from scaffoldbench.context.load import Strategy
from scaffoldbench.context.window import Window
from scaffoldbench.errors import InfraError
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
    plant_instruction: bool = False


def solve(
    statement: str,
    design: Design,
    model: Model,
    sandbox: Sandbox,
    ledger: Ledger,
    trace: TraceWriter,
    gold_patch: bytes = b"",
) -> End:
    """Let an agent work in `sandbox`, and say why it stopped. The caller writes that to the trace.

    `gold_patch` only tells where to plant an instruction. It never enters the sandbox.
    """
    scaffold, limits = design.scaffold, design.limits

    def new_window(trace: TraceWriter) -> Window:
        gate = scaffold.settings.output
        return Window(design.strategy.new(), gate, design.context_window, model, ledger, trace)

    def timeout() -> float:
        return max(1.0, min(limits.command_seconds, ledger.seconds_left))

    workspace = Workspace(sandbox, statement, timeout)
    # First, so that the other features find the repository as the agent will.
    features = [*([PromptInjection(gold_patch)] if design.plant_instruction else []), *scaffold.features]
    around = Surroundings(model, ledger, workspace, new_window)
    with workspace.cleanup:
        agent = Loop(around, trace, scaffold.settings.system, scaffold.tool_defs, features)
        end = agent.run(scaffold.task(statement, sandbox.workdir), limits.max_steps)
    if end.stop == "sandbox_broken" and not trace.step:
        raise InfraError(f"The sandbox failed before the agent's first step: {end.detail}")
    return end
