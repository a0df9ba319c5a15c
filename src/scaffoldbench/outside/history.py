"""One conversation of an outside agent, written to the trace as our own loop would have written it."""

from collections.abc import Hashable, Sequence

from scaffoldbench import clock
from scaffoldbench.context.turns import with_blocks
from scaffoldbench.gateway.reasoning import fingerprint
from scaffoldbench.model.protocol import ModelSession
from scaffoldbench.outside.estimator import Estimator
from scaffoldbench.record.events import Compaction, ToolRun
from scaffoldbench.record.messages import Block, Message, Reply, Request, Text, ToolCall, ToolResult
from scaffoldbench.record.trace import common_prefix

_QUOTE_CHARS = 60
_SHORTEST_QUOTE = 12


class History:
    """Compares each request with the last one, to find the new turns and any compaction. Not thread-safe."""

    def __init__(self, session: ModelSession) -> None:
        self.session = session
        self.span = session.trace.span
        self._trace = session.trace
        self._last = Request(messages=())
        self._reply: Message | None = None
        self._replied_at = 0.0
        self._unanswered: dict[str | None, ToolCall] = {}
        self._turns: list[Message] = []
        self._seen: set[Hashable] = set()
        self._replies: set[Hashable] = set()
        self._summaries: set[str] = set()
        self._was_summarised = False
        self.estimator = Estimator()

    @property
    def awaits_tools(self) -> bool:
        return bool(self._unanswered) and not self._was_summarised

    def is_answered_by(self, request: Request) -> bool:
        """Whether the request holds the result of a tool call in the last reply."""
        return any(result.call_id in self._unanswered for m in request.messages for result in m.results)

    def is_continued_by(self, request: Request) -> bool:
        """Whether it has the same prompt, and the same opening or an earlier reply."""
        if not self._has_prompt_of(request):
            return False
        return request.messages[:1] == self._last.messages[:1] or any(
            map(self._is_own_reply, request.messages)
        )

    def is_handed_over_by(self, request: Request) -> bool:
        """Whether it holds the last reply, under another prompt with the same tools."""
        return request.tools == self._last.tools and self._after_reply(request.messages, 0) is not None

    def is_restated_by(self, request: Request, statement: str) -> bool:
        """Whether it has the same prompt and the whole task, as when an agent keeps a scratchpad."""
        texts = [block.text for block in request.system] + [message.text for message in request.messages]
        return self._has_prompt_of(request) and any(statement in text for text in texts)

    def is_quoted_by(self, request: Request) -> bool:
        """Whether it gives the conversation as text to a model with another prompt and no tools."""
        if request.tools or self._has_prompt_of(request):
            return False
        text = "\n".join(message.text for message in request.messages)
        quotes = (_first_line(block) for turn in self._turns[1:] for block in turn.blocks)
        return any(len(quote) >= _SHORTEST_QUOTE and quote in text for quote in quotes)

    def can_start_over_with(self, request: Request) -> bool:
        return not self._last.messages or self._was_summarised or self._has_prompt_of(request)

    def add_results(self, request: Request) -> None:
        """Record the results of the last reply's calls, from a request that is not the next step."""
        for message in request.messages:
            if results := [result for result in message.results if result.call_id in self._unanswered]:
                self._add_turn(with_blocks(message, results))
                self._seen.add(fingerprint(message))

    def begin_step(self, request: Request, step: int) -> Request:
        """Record what is new in the request. Returns it with any summary marked as one, for the audit."""
        earlier, messages = self._last.messages, self._with_summaries_marked(request.messages)
        kept = common_prefix(earlier, messages)
        messages = earlier[:kept] + messages[kept:]  # the same objects, which compare quickly from now on
        after_reply = self._after_reply(messages, kept)
        is_replaced = self._was_summarised and after_reply is None
        is_compacted = kept < len(earlier) and (is_replaced or self._loses_work(earlier[kept:], messages))
        if is_compacted:
            self._summaries |= self._new_texts(messages[kept:after_reply])
            messages = self._with_summaries_marked(messages)
        # What follows the reply is new. Before it, the agent may have moved, added or summarised messages.
        first_new = after_reply or (kept if kept == len(earlier) else len(messages))
        for index, message in enumerate(messages[kept:], kept):
            is_unseen = fingerprint(message) not in self._seen
            if (is_unseen or not message.results) if index >= first_new else (is_unseen and not is_compacted):
                self._add_turn(message)
        tools = self._last.tools if request.tools == self._last.tools else request.tools
        request = request.model_copy(update={"messages": messages, "tools": tools})
        self._trace.step = max(self._trace.step, step)
        if is_compacted:
            sizes = self.estimator.tokens(self._last), self.estimator.tokens(request)
            self._trace.write(Compaction(strategy="agent", tokens_before=sizes[0], tokens_after=sizes[1]))
        self._last, self._reply, self._unanswered = request, None, {}
        self._was_summarised = False
        return request

    def answered(self, request: Request, reply: Reply, *, is_summary: bool) -> None:
        if is_summary:
            self._was_summarised = True
            return
        self._add_turn(reply.message)
        self._replies.add(fingerprint(reply.message))
        self._reply, self._replied_at = reply.message, clock.now()
        self._unanswered |= {call.id: call for call in reply.message.calls}
        self.estimator.observe(request, reply)

    def _has_prompt_of(self, request: Request) -> bool:
        last = self._last
        return bool(last.messages) and request.tools == last.tools and _are_alike(request.system, last.system)

    def _after_reply(self, messages: Sequence[Message], start: int) -> int | None:
        """The index that follows the last reply, if the agent has sent that back."""
        wanted = self._reply and fingerprint(self._reply)
        indexes = reversed(range(start, len(messages)))
        return next((index + 1 for index in indexes if fingerprint(messages[index]) == wanted), None)

    def _is_own_reply(self, message: Message) -> bool:
        return message.role == "assistant" and fingerprint(message) in self._replies

    def _loses_work(self, before: Sequence[Message], now: Sequence[Message]) -> bool:
        """Whether a reply or a tool's result is gone. An agent may rewrite its prompts without compacting."""
        present = set(map(fingerprint, now))
        return any(fingerprint(m) not in present for m in before if m.results or self._is_own_reply(m))

    def _new_texts(self, messages: Sequence[Message]) -> set[str]:
        return _user_texts(messages) - _user_texts(self._turns)

    def _with_summaries_marked(self, messages: Sequence[Message]) -> tuple[Message, ...]:
        def marked(block: Block) -> Block:
            is_summary = isinstance(block, Text) and block.text in self._summaries
            return block.model_copy(update={"segment": "summaries_and_memory"}) if is_summary else block

        return (
            tuple(with_blocks(m, map(marked, m.blocks)) for m in messages)
            if self._summaries
            else tuple(messages)
        )

    def _add_turn(self, message: Message) -> None:
        answered = [
            (self._unanswered.pop(r.call_id), r) for r in message.results if r.call_id in self._unanswered
        ]
        for call, result in answered:
            # We see only the time between two calls, which the step's tools share.
            seconds = (clock.now() - self._replied_at) / len(answered)
            fields = result.model_dump(include={"is_error", "kind", "path"})
            self._trace.write(ToolRun(call=call, seconds=seconds, details={"inferred": True}, **fields))
        self._trace.turn(message)
        self._turns.append(message)
        self._seen.add(fingerprint(message))


def _are_alike(one: Sequence[Text], other: Sequence[Text]) -> bool:
    """Whether two system prompts share half of the shorter. Some hold a date, a step's number or notes."""
    if one == other:
        return True
    a, b = ("".join(block.text for block in blocks) for blocks in (one, other))
    return 2 * (common_prefix(a, b) + common_prefix(a[::-1], b[::-1])) > min(len(a), len(b))


def _first_line(block: Block) -> str:
    text = block.text if isinstance(block, Text | ToolResult) else ""
    return text.strip().partition("\n")[0][:_QUOTE_CHARS]


def _user_texts(messages: Sequence[Message]) -> set[str]:
    blocks = (block for message in messages if message.role == "user" for block in message.blocks)
    return {block.text for block in blocks if isinstance(block, Text) and not block.segment}
