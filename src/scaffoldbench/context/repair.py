"""Repairs a compactor's output into a message sequence that providers accept."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby

from scaffoldbench.context.text import as_text
from scaffoldbench.context.turns import remark, with_blocks
from scaffoldbench.record.messages import Block, Message, Text, Thinking, ToolCall, ToolResult

DROPPED = "[Earlier turns were removed to save space.]"
_MISSING = "[This result was removed to save space.]"


class InvalidView(ValueError):
    """A compactor's output is invalid in a way that cannot be repaired automatically."""


def repair(messages: Iterable[Message]) -> tuple[list[Message], Counter[str]]:
    """Return valid messages, and a count of each kind of repair that was needed.

    Valid messages alternate in role, start and end with a user message, and have a result for every call.
    """
    repairs: Counter[str] = Counter()
    merged = _merge(filter(None, (_without_blanks(message) for message in messages)))
    if not merged or merged[-1].role != "user":
        raise InvalidView("the view must end with a user message, such as the latest results")
    if merged[0].role != "user":
        merged.insert(0, Message(role="user", blocks=(remark(DROPPED),)))
        repairs["no_opening"] += 1
    for index in range(0, len(merged), 2):
        calls = merged[index - 1].calls if index else []
        merged[index] = _match_results(calls, merged[index], repairs)
    return merged, repairs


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
    return [run[0] if len(run) == 1 else with_blocks(run[0], _blocks(run)) for run in runs]


def _blocks(messages: Iterable[Message]) -> list[Block]:
    return [block for message in messages for block in message.blocks]


def _match_results(calls: Sequence[ToolCall], message: Message, repairs: Counter[str]) -> Message:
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
            repairs["result_without_call"] += 1
    for call in waiting.values():
        results.append(ToolResult(call_id=call.id, tool=call.name, text=_MISSING))
        repairs["call_without_result"] += 1
    return with_blocks(message, (*results, *rest))
