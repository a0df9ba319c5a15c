"""The built-in `Agent`: a scaffold and a compaction strategy, on the one loop."""

from collections.abc import Sequence
from dataclasses import dataclass

from scaffoldbench.agent.features.base import Feature
from scaffoldbench.agent.features.prompt_injection import PromptInjection
from scaffoldbench.agent.loop import Loop
from scaffoldbench.agent.scaffold import Scaffold
from scaffoldbench.context.load import Strategy
from scaffoldbench.context.window import Window
from scaffoldbench.errors import InfraError
from scaffoldbench.model.protocol import ModelSession
from scaffoldbench.record.events import End
from scaffoldbench.sandbox.protocol import Sandbox
from scaffoldbench.tools.protocol import Workspace


@dataclass(frozen=True)
class ScaffoldAgent:
    """Builds a loop from its scaffold for each trial, and runs it."""

    scaffold: Scaffold
    strategy: Strategy
    context_window: int | None = None
    injection: PromptInjection | None = None
    outer_features: Sequence[Feature] = ()
    """The harness's own. They wrap a tool call around all the others."""

    def run(self, statement: str, sandbox: Sandbox, session: ModelSession) -> End:
        scaffold, ledger = self.scaffold, session.ledger
        longest = max(1.0, min(ledger.limits.command_seconds, ledger.limits.max_seconds))

        def timeout() -> float:
            return max(1.0, min(longest, ledger.seconds_left))

        workspace = Workspace(sandbox, statement, timeout, command_seconds=longest)
        # The injection precedes the scaffold's features, so that they find the repository as the agent will.
        features = [*self.outer_features, *filter(None, [self.injection]), *scaffold.features.values()]
        system, tools = scaffold.settings.system, scaffold.tool_defs
        with workspace.cleanup:
            loop = Loop(session, workspace, self._new_window, system, tools, features)
            end = loop.run(scaffold.task(statement, sandbox.workdir), ledger.limits.max_steps)
        if end.stop == "sandbox_broken" and not session.trace.step:
            raise InfraError(f"The sandbox failed before the agent's first step: {end.detail}")
        return end

    def _new_window(self, session: ModelSession) -> Window:
        return Window(self.strategy.new(), self.scaffold.settings.output, self.context_window, session)
