"""Places prompt cache breakpoints so that part of the cached prefix survives each compaction."""

from collections.abc import Sequence

from scaffoldbench.context.compaction_context import STUB
from scaffoldbench.record.messages import Message
from scaffoldbench.record.trace import common_prefix

Breakpoint = tuple[int, int]
"""A message's index, and that of a block in it."""


def breakpoints(
    task: Message, before: Sequence[Message], marked: Sequence[Breakpoint], after: Sequence[Message]
) -> list[Breakpoint]:
    """Up to two breakpoints: one in the prefix that this compaction kept, and one after the last stub.

    The first reads from the cache, and the second writes a prefix that the next compaction should keep.
    Anthropic looks back only 20 blocks from a breakpoint, and two of a request's four are already in use.
    """
    unchanged = common_prefix(before, after)
    places = [place for place in marked if place[0] < unchanged][-1:]
    if not places and after[0].blocks[: len(task.blocks)] == task.blocks:
        places = [(0, len(task.blocks) - 1)]
    stubbed = (i for i in reversed(range(len(after))) if any(r.details.get(STUB) for r in after[i].results))
    last = next(stubbed, None)
    if last is not None and (frontier := (last, len(after[last].blocks) - 1)) not in places:
        places.append(frontier)
    return sorted(places)
