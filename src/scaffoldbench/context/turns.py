"""Splits a conversation into its opening messages and its turns, and builds edited copies of it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, takewhile

from scaffoldbench.record.messages import Block, Message, Request, Text, Thinking, ToolCall, ToolResult

Turn = tuple[Message, ...]
"""An assistant message and the user message that follows it. A history is only cut between turns."""


def split(view: Request) -> tuple[Turn, list[Turn]]:
    """The opening (the messages before the agent's first reply), and the turns."""
    starts = [index for index, message in enumerate(view.messages) if message.role == "assistant"]
    ends = [*starts, len(view.messages)]
    turns = [view.messages[start:end] for start, end in zip(starts, ends[1:], strict=True)]
    return view.messages[: ends[0]], turns


def join(view: Request, opening: Turn, turns: Iterable[Turn]) -> Request:
    return with_messages(view, (*opening, *chain.from_iterable(turns)))


def with_messages(view: Request, messages: Iterable[Message]) -> Request:
    return view.model_copy(update={"messages": tuple(messages)})


def with_blocks(message: Message, blocks: Iterable[Block]) -> Message:
    """`message` with these blocks. If they are unchanged it is the same object, which compares quickly."""
    blocks = tuple(blocks)
    return message if blocks == message.blocks else Message(role=message.role, blocks=blocks)


def with_results(turn: Turn, change: Callable[[ToolResult], ToolResult]) -> Turn:
    return tuple(
        with_blocks(message, (change(b) if isinstance(b, ToolResult) else b for b in message.blocks))
        for message in turn
    )


def is_bound(block: Block) -> bool:
    """Whether it is thinking that no edit to the history leaves valid."""
    return isinstance(block, Thinking) and block.rule == "bound"


def without_bound_thinking(message: Message) -> Message:
    return with_blocks(message, (block for block in message.blocks if not is_bound(block)))


def without_thinking(message: Message) -> Message:
    """With only the thinking that its provider requires."""
    kept = (block for block in message.blocks if not isinstance(block, Thinking) or block.rule == "required")
    return with_blocks(message, kept)


def count_thinking(messages: Iterable[Message]) -> int:
    return sum(isinstance(block, Thinking) for message in messages for block in message.blocks)


def remark(text: str) -> Text:
    """A text block that compaction adds to the conversation, such as a notice or a summary."""
    return Text(text=text, segment="summaries_and_memory")


def actions(messages: Sequence[Message]) -> Iterator[tuple[ToolCall | None, ToolResult]]:
    """Each result with its call. Actions written in text have no id, and are answered in order."""
    waiting: list[ToolCall] = []
    for message in messages:
        if message.role == "assistant":
            waiting = message.calls
        for result in message.results:
            call = next((call for call in waiting if call.id == result.call_id), None)
            if call:
                waiting.remove(call)
            yield call, result


def failed(result: ToolResult) -> bool:
    return result.is_error or bool(result.details.get("exit_code") or result.details.get("timed_out"))


def sendable(message: Message) -> Message:
    """Puts the results of written actions inside that of the next call, since providers want calls' first."""
    if len(message.blocks) < 2 or len(results := message.results) < 2:
        return message
    written = list(takewhile(lambda result: result.call_id is None, results))
    if len(written) in (0, len(results)):
        return message
    first = results[len(written)]
    text = "\n".join([*(result.text for result in written), "[Then this call ran:]", first.text])
    joined = {id(result) for result in (*written, first)}
    others = (block for block in message.blocks if id(block) not in joined)
    return with_blocks(message, (first.model_copy(update={"text": text}), *others))
