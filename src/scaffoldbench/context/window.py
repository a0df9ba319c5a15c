"""One agent's context window: filters tool results, calls the compactor, and keeps its view valid."""

from collections.abc import Callable, Sequence
from typing import Any

from scaffoldbench.context.cache_breakpoints import Breakpoint, breakpoints
from scaffoldbench.context.compaction_context import SCHEDULED, CompactionContext
from scaffoldbench.context.memory import RECALL_TOOL, Memory
from scaffoldbench.context.output_filter import OutputSettings, filter_result
from scaffoldbench.context.protocol import Compactor
from scaffoldbench.context.repair import InvalidView, repair
from scaffoldbench.context.summariser import Summariser, shared_model
from scaffoldbench.context.text import as_text
from scaffoldbench.context.turns import (
    count_thinking,
    failed,
    remark,
    sendable,
    with_blocks,
    with_messages,
    without_bound_thinking,
)
from scaffoldbench.errors import LastingInfraError, TrialEnded
from scaffoldbench.model.failure import CallFailed
from scaffoldbench.model.overflow import RefusedSize, usable_input
from scaffoldbench.model.protocol import Model, ModelSession
from scaffoldbench.record.events import Compaction
from scaffoldbench.record.messages import Message, ProviderBlock, Reply, Request, ToolResult
from scaffoldbench.record.tokens import message_tokens, request_tokens


class Window:
    """Turns an agent's history into each request, and tracks the request's size in tokens."""

    def __init__(
        self,
        compactor: Compactor,
        output: OutputSettings,
        size: int | None,
        session: ModelSession,
        *,
        load_summariser: Callable[[str], Model] = shared_model,
    ) -> None:
        self.compactor = compactor
        self.output = output
        self.size = size
        self._usable = usable_input(session.model.name, size)
        self.session = session
        self.memory = Memory()
        self._load_summariser = load_summariser
        self._seen = Request(messages=())
        """The history at the last step."""
        self._chosen = self._seen
        """The view that the compactor returned for it."""
        self._sent = self._seen
        """The same, repaired, with the plan, and without thinking blocks whose signature no longer holds."""
        self._marks: list[Breakpoint] = []
        self._estimate = 0
        self._tokens = 0
        self._scale = 1.0
        self._step = 0
        self._cleared_by_server = 0
        self._server_took_plan = False

    def filter_result(self, result: ToolResult) -> ToolResult:
        return filter_result(result, self.output, self.memory, self._summariser())

    def view(self, request: Request) -> Request:
        """What to send for `request`, whose messages are the whole history."""
        self._step += 1
        self.memory.can_recall = any(tool.name == RECALL_TOOL for tool in request.tools)
        context = self._advance(request)
        chosen = self._compact(request, context)
        moved = (chosen.system, chosen.tools) != (self._sent.system, self._sent.tools)
        if moved or chosen.messages != context.view.messages:
            self._rewrite(chosen, context)
        else:
            self._sent = with_messages(chosen, self._sent.messages)
        self._chosen = chosen
        # A server that manages the context has yet to act on the newest turn.
        pending = context.newest_tokens if "context_management" in chosen.options else 0
        if self.size is not None and self._tokens - pending > self.size:
            detail = f"the next request has about {self._tokens:,} tokens, and the window {self.size:,}"
            raise TrialEnded("context_overflow", detail)
        if self._marks:
            return self._sent.model_copy(update={"options": {**chosen.options, "cache_after": self._marks}})
        return self._sent

    def ask(self, request: Request) -> Reply:
        """Send a view. The client knows nothing of this window, so it can miss an overflow of it."""
        try:
            reply = self.session.ask(request)
        except LastingInfraError as error:
            cause, tokens = error.__cause__, self._tokens
            if isinstance(cause, CallFailed) and RefusedSize(cause, tokens, 0, self._usable).is_overflow:
                raise TrialEnded("context_overflow", str(cause)) from None
            raise
        self.observe(request, reply)
        return reply

    def observe(self, request: Request, reply: Reply) -> None:
        """Learn from the provider's count of the view that was just sent."""
        expected, counted = self._tokens, reply.context_tokens or reply.bill.usage.prompt
        if counted and self._estimate and not reply.bill.estimated:
            self._tokens, self._scale = counted, counted / self._estimate
        if "context_management" in request.options:
            self._record_server_edits(expected, request, reply)

    def _advance(self, request: Request) -> CompactionContext:
        """Take in the turns since the last step."""
        new = request.messages[len(self._seen.messages) :]
        before = self._tokens
        if self._step == 1:
            self._chosen = self._sent = request
            self._estimate = self._tokens = request_tokens(request)
            growth = 0
        else:
            self._chosen = with_messages(self._chosen, self._chosen.messages + new)
            if self._server_took_plan:
                new, self._server_took_plan = tuple(self._with_plan(list(new))), False
            self._sent = with_messages(self._sent, self._sent.messages + tuple(map(sendable, new)))
            added = sum(map(message_tokens, new))
            self._estimate += added
            self._tokens += (growth := round(added * max(1.0, self._scale)))
            self._alert(before, new)
            if (request.system, request.tools, request.options) != _prefix(self._seen):
                self._chosen = with_messages(request, self._chosen.messages)
        self._seen = request
        return CompactionContext(
            view=self._chosen,
            tokens=self._tokens,
            window=self._usable,
            step=self._step,
            boundaries=_boundaries(new),
            budget=self._budget(),
            memory=self.memory,
            summariser=self._summariser(),
            scale=self._scale,
            newest_tokens=growth,
        )

    def _compact(self, request: Request, context: CompactionContext) -> Request:
        chosen = self.compactor.compact(request, context)
        if not isinstance(chosen, Request):
            raise self._fault(f"it returned {type(chosen).__name__}, not a Request")
        return with_messages(chosen, chosen.messages) if isinstance(chosen.messages, list) else chosen

    def _rewrite(self, chosen: Request, context: CompactionContext) -> None:
        if not all(isinstance(message, Message) for message in chosen.messages):
            raise self._fault("its view holds something that is not a Message")
        try:
            # Such a block is signed for all that precedes it, and those sent must be an unbroken run.
            messages, repairs = repair(sendable(without_bound_thinking(m)) for m in chosen.messages)
        except InvalidView as error:
            raise self._fault(str(error)) from error
        before, self._sent = self._sent, with_messages(chosen, self._with_plan(messages))
        if _shown(before) == _shown(self._sent):
            return
        self._marks = breakpoints(self._seen.messages[0], before.messages, self._marks, self._sent.messages)
        self._estimate = request_tokens(self._sent)
        self._tokens = round(self._estimate * self._scale)
        thinking = max(0, count_thinking(before.messages) - count_thinking(self._sent.messages))
        if _shown(chosen) == _shown(context.view):  # the scaffold changed its tools, which is no compaction
            if thinking:
                self.session.trace.note("thinking_dropped", blocks=thinking)
            return
        self._archive(context.view.messages, chosen.messages)
        details = {**context.details, **({"repairs": dict(repairs)} if repairs else {})}
        details.pop(SCHEDULED, None)
        self._record(context.tokens, thinking, details, forced=context.was_forced)

    def _record(
        self, tokens_before: int, thinking_dropped: int, details: dict[str, Any], *, forced: bool = False
    ) -> None:
        self.session.trace.write(
            Compaction(
                strategy=self._strategy,
                tokens_before=tokens_before,
                tokens_after=self._tokens,
                thinking_dropped=thinking_dropped,
                forced=forced,
                details=details,
            )
        )

    def _record_server_edits(self, tokens_before: int, request: Request, reply: Reply) -> None:
        edits = reply.details.get("applied_edits") or []
        # The server clears afresh on every request, so only a rise in what it clears is a new compaction.
        cleared = sum(edit.get("cleared_tool_uses", 0) for edit in edits)
        summarised = any(
            isinstance(block, ProviderBlock) and block.wire.get("type") == "compaction"
            for block in reply.message.blocks
        )
        if summarised or cleared > self._cleared_by_server:
            self._archive(request.messages, ())
            self._record(tokens_before, 0, {"server": "compact" if summarised else "clear", "edits": edits})
        self._cleared_by_server, self._server_took_plan = cleared, summarised

    def _with_plan(self, messages: list[Message]) -> list[Message]:
        """The plan joins the last message, unless the agent can still read it where it wrote it."""
        plan = self.memory.plan
        if not plan or any(plan in call.arguments.values() for message in messages for call in message.calls):
            return messages
        return [
            *messages[:-1],
            with_blocks(messages[-1], (*messages[-1].blocks, remark(f"Your plan:\n{plan}"))),
        ]

    def _archive(self, before: Sequence[Message], after: Sequence[Message]) -> None:
        if not self.memory.can_recall:
            return
        kept = {id(block) for message in after for block in message.blocks}
        for message in before:
            for block in (block for block in message.blocks if id(block) not in kept):
                if isinstance(block, ToolResult):
                    self.memory.keep_result(block)
                elif text := as_text(block):
                    self.memory.keep(f"{message.role} message", text)

    def _alert(self, before: int, new: Sequence[Message]) -> None:
        if self._tokens - before > self.output.alert_tokens:
            reason = "growth"
        elif self.size and before <= self.output.alert_share * self.size < self._tokens:
            reason = "share"
        else:
            return
        tools = [result.tool for message in new for result in message.results]
        self.session.trace.note(
            "alert", reason=reason, tokens_before=before, tokens_after=self._tokens, tools=tools
        )

    def _budget(self) -> str:
        ledger = self.session.ledger
        limits, cost = ledger.limits, ledger.cost_usd
        used = [
            f"{self._step - 1} of {limits.max_steps} steps",
            f"{ledger.usage.total:,} of {limits.max_tokens:,} tokens",
            *([f"${cost:.2f} of ${limits.max_cost_usd:.2f}"] if cost else []),
        ]
        return f"Budget used: {', '.join(used)}."

    def _summariser(self) -> Summariser:
        return Summariser(self.session, self._usable, self._scale, self._load_summariser)

    @property
    def _strategy(self) -> str:
        return str(getattr(self.compactor, "name", type(self.compactor).__name__))

    def _fault(self, problem: str) -> InvalidView:
        """A compactor's bug, like a tool's, makes the trial an `infra_error`."""
        return InvalidView(f"The compactor `{self._strategy}` failed: {problem}. Fix it, then run again.")


def _prefix(request: Request) -> tuple[object, ...]:
    return request.system, request.tools, request.options


def _shown(request: Request) -> tuple[object, ...]:
    return request.system, request.tools, request.messages


def _boundaries(new: Sequence[Message]) -> frozenset[str]:
    results = [result for message in new for result in message.results]
    reached = {
        "plan": any(result.details.get("steps_finished") for result in results),
        "tests": any(result.kind == "test" and not failed(result) for result in results),
    }
    return frozenset(name for name, happened in reached.items() if happened)
