"""Making any compactor's view one that providers accept."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby

from scaffoldbench.context.text import as_text
from scaffoldbench.context.turns import remark, with_blocks
from scaffoldbench.record.messages import Block, Message, Text, Thinking, ToolCall, ToolResult

DROPPED = "[Earlier turns were removed to save space.]"
_MISSING = "[This result was removed to save space.]"


class InvalidView(ValueError):
    """A fault that has no one obvious repair."""


def repair(messages: Iterable[Message]) -> tuple[list[Message], Counter[str]]:
    """Messages that alternate from user to user with every call answered, and a tally of what was mended."""
    mended: Counter[str] = Counter()
    merged = _merge(filter(None, (_without_blanks(message) for message in messages)))
    if not merged or merged[-1].role != "user":
        raise InvalidView("the view must end with a user message, such as the latest results")
    if merged[0].role != "user":
        merged.insert(0, Message(role="user", blocks=(remark(DROPPED),)))
        mended["no_opening"] += 1
    for index in range(0, len(merged), 2):
        calls = merged[index - 1].calls if index else []
        merged[index] = _answer(calls, merged[index], mended)
    return merged, mended


def _without_blanks(message: Message) -> Message | None:
    foreign = (ToolCall, Thinking) if message.role == "user" else (ToolResult,)
    blocks: list[Block] = []
    for block in message.blocks:
        if isinstance(block, foreign):
            raise InvalidView(f"a `{block.type}` block cannot be in a message with the role `{message.role}`")
        if not isinstance(block, Text | ToolResult) or block.text.strip():
            blocks.append(block)
        elif isinstance(block, ToolResult):
            blocks.append(block.model_copy(update={"text": "(no output)"}))
    return with_blocks(message, blocks) if blocks else None


def _merge(messages: Iterable[Message]) -> list[Message]:
    runs = (list(run) for _, run in groupby(messages, key=lambda message: message.role))
    return [with_blocks(run[0], (block for message in run for block in message.blocks)) for run in runs]


def _answer(calls: Sequence[ToolCall], message: Message, mended: Counter[str]) -> Message:
    """`message` with exactly one result for each call, ahead of everything else."""
    waiting = {call.id: call for call in calls if call.id is not None}
    results: list[Block] = []
    rest: list[Block] = []
    for block in message.blocks:
        if not isinstance(block, ToolResult) or block.call_id is None:
            rest.append(block)
        elif waiting.pop(block.call_id, None):
            results.append(block)
        else:
            rest.append(Text(text=as_text(block), segment="tool_results"))
            mended["result_without_call"] += 1
    for call in waiting.values():
        results.append(ToolResult(call_id=call.id, tool=call.name, text=_MISSING))
        mended["call_without_result"] += 1
    return with_blocks(message, (*results, *rest))
