"""Observation masking: old tool results become placeholders, and the agent's own messages are kept."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import ClassVar

from scaffoldbench.context.actions import ActionInfo, action_info
from scaffoldbench.context.compaction_context import STUB, CompactionContext
from scaffoldbench.context.strategies.trigger import BatchedCompactor
from scaffoldbench.context.turns import Turn, actions, join, split, with_results
from scaffoldbench.record.messages import Request, ToolCall, ToolResult
from scaffoldbench.record.tokens import text_tokens

_RECENT_SHARE = 0.4

_STALE = "Removed: this file has changed since. Read it again before you edit it."
_REREAD = "Removed: a later read shows this file."
_OLD_READ = "Removed. Read the file again before you edit it."
_RERUN = "Removed: the tests were run again since."


class Mask(BatchedCompactor):
    """Masks the results that are older than `keep` turns."""

    name: ClassVar[str] = "mask"

    def shrink(self, request: Request, context: CompactionContext) -> Request:
        opening, turns = split(context.view)
        cut = len(turns) - self._recent(turns, context)
        old = (with_results(turn, _except_skills(context.stub)) for turn in turns[:cut])
        return join(context.view, opening, [*old, *turns[cut:]])

    def _recent(self, turns: Sequence[Turn], context: CompactionContext) -> int:
        if context.window and context.crowded:
            return context.turns_within(turns, _RECENT_SHARE * context.window, most=self.keep)
        return min(self.keep, len(turns))


class Selective(Mask):
    """Masks by kind of result. It keeps the latest test run and, as room allows, each file's newest read."""

    name: ClassVar[str] = "selective"

    def shrink(self, request: Request, context: CompactionContext) -> Request:
        opening, turns = split(context.view)
        recent = self._recent(turns, context)
        # Without a limit, a trial that reads many files would leave no room to work in.
        later = _LaterActions(room=_RECENT_SHARE * (context.window or float("inf")) / 2 / context.scale)
        stubs = {}
        for age, turn in enumerate(reversed(turns)):
            for call, result in reversed(list(actions(turn))):
                # The last turn's results stay whatever they are: the agent has not seen them yet.
                if (notice := later.notice_for(call, result, old=age >= recent)) and age:
                    stubs[id(result)] = context.stub(result, notice)
        kept = (with_results(turn, lambda result: stubs.get(id(result), result)) for turn in turns)
        return join(context.view, opening, kept)


class _LaterActions:
    """Tracks later edits, reads and test runs while the history is scanned from newest to oldest."""

    def __init__(self, room: float) -> None:
        self._room = room
        self._edited: set[str] = set()
        self._reads: defaultdict[tuple[str, ...], list[tuple[ActionInfo, object]]] = defaultdict(list)
        self._tested = False

    def notice_for(self, call: ToolCall | None, result: ToolResult, *, old: bool) -> str | None:
        """The notice that should replace `result`, or `None` if it stays."""
        done = action_info(call, result)
        if done.kind == "edit" and not result.is_error:
            self._edited.update(done.paths)
        if result.details.get(STUB) or done.kind == "skill":
            return None
        if done.kind == "test":
            superseded, self._tested = self._tested, True
            return _RERUN if superseded else None
        if done.kind == "file" and not result.is_error:
            return self._notice_for_read(done, call and call.arguments, result, old)
        return "Old output removed." if old else None

    def _notice_for_read(
        self, read: ActionInfo, arguments: object, result: ToolResult, old: bool
    ) -> str | None:
        if self._edited.intersection(read.paths):
            return _STALE
        later = self._reads[read.paths]
        if any(how == arguments or _covers(other, read) for other, how in later):
            return _REREAD
        if old:
            self._room -= text_tokens(result.text)
            # Of several old reads of one file, keep only the newest.
            if self._room < 0 or later:
                return _OLD_READ
        later.append((read, arguments))
        return None


def _covers(later: ActionInfo, earlier: ActionInfo) -> bool:
    if not later.lines or not earlier.lines:
        return False
    return earlier.lines[0] in later.lines and earlier.lines[-1] in later.lines


def _except_skills(stub: Callable[[ToolResult], ToolResult]) -> Callable[[ToolResult], ToolResult]:
    """Wrap `stub` so that it keeps loaded skills, which are instructions that still apply."""
    return lambda result: result if result.kind == "skill" else stub(result)
