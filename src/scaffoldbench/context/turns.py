"""A conversation as an opening and turns, which are the only places where it can be cut."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

from scaffoldbench.record.messages import Block, Message, Request, Text, Thinking, ToolCall, ToolResult

Turn = tuple[Message, ...]
"""An assistant message and what answered it."""


def split(view: Request) -> tuple[Turn, list[Turn]]:
    """What precedes the agent's first reply, and the turns."""
    starts = [index for index, message in enumerate(view.messages) if message.role == "assistant"]
    ends = [*starts, len(view.messages)]
    turns = [view.messages[start:end] for start, end in zip(starts, ends[1:], strict=True)]
    return view.messages[: ends[0]], turns


def join(view: Request, opening: Turn, turns: Iterable[Turn]) -> Request:
    return with_messages(view, (*opening, *chain.from_iterable(turns)))


def with_messages(view: Request, messages: Iterable[Message]) -> Request:
    return view.model_copy(update={"messages": tuple(messages)})


def with_blocks(message: Message, blocks: Iterable[Block]) -> Message:
    """The same object if nothing changed, which keeps comparing views cheap."""
    blocks = tuple(blocks)
    return message if blocks == message.blocks else Message(role=message.role, blocks=blocks)


def with_results(turn: Turn, change: Callable[[ToolResult], ToolResult]) -> Turn:
    return tuple(
        with_blocks(message, (change(b) if isinstance(b, ToolResult) else b for b in message.blocks))
        for message in turn
    )


def without_thinking(message: Message) -> Message:
    return with_blocks(message, (block for block in message.blocks if not isinstance(block, Thinking)))


def count_thinking(messages: Iterable[Message]) -> int:
    return sum(isinstance(block, Thinking) for message in messages for block in message.blocks)


def remark(text: str) -> Text:
    """Something that compaction itself tells the agent."""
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
