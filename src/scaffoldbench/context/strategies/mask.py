"""Putting stubs in place of results. The agent's own messages and calls stay."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import ClassVar

from scaffoldbench.context.actions import ActionInfo, action_info
from scaffoldbench.context.compaction_context import STUB, CompactionContext
from scaffoldbench.context.strategies.trigger import Batched
from scaffoldbench.context.turns import Turn, actions, join, split, with_results
from scaffoldbench.record.messages import Request, ToolCall, ToolResult
from scaffoldbench.record.tokens import text_tokens

_RECENT_SHARE = 0.4

_STALE = "Removed: this file has changed since. Read it again before you edit it."
_REREAD = "Removed: a later read shows this file."
_OLD_READ = "Removed. Read the file again before you edit it."
_RERUN = "Removed: the tests were run again since."


class Mask(Batched):
    """Results older than `keep` turns become stubs."""

    name: ClassVar[str] = "mask"

    def shrink(self, request: Request, context: CompactionContext) -> Request:
        opening, turns = split(context.view)
        cut = len(turns) - self._recent(turns, context)
        old = (with_results(turn, _sparing_skills(context.stub)) for turn in turns[:cut])
        return join(context.view, opening, [*old, *turns[cut:]])

    def _recent(self, turns: Sequence[Turn], context: CompactionContext) -> int:
        if context.window and context.crowded:
            return context.turns_within(turns, _RECENT_SHARE * context.window, most=self.keep)
        return min(self.keep, len(turns))


class Selective(Mask):
    """Masks by meaning: the newest read of each file and the latest test run stay, however old."""

    name: ClassVar[str] = "selective"

    def shrink(self, request: Request, context: CompactionContext) -> Request:
        opening, turns = split(context.view)
        recent = self._recent(turns, context)
        # Without a limit, a trial that reads many files would leave no room to work in.
        later = _Later(room=_RECENT_SHARE * (context.window or float("inf")) / 2 / context.scale)
        stubs = {}
        for age, turn in enumerate(reversed(turns)):
            for call, result in reversed(list(actions(turn))):
                # The last turn's results stay whatever they are: the agent has not seen them yet.
                if (notice := later.judge(call, result, old=age >= recent)) and age:
                    stubs[id(result)] = context.stub(result, notice)
        kept = (with_results(turn, lambda result: stubs.get(id(result), result)) for turn in turns)
        return join(context.view, opening, kept)


class _Later:
    """What has happened since, as the history is read from its end."""

    def __init__(self, room: float) -> None:
        self._room = room
        self._edited: set[str] = set()
        self._reads: defaultdict[tuple[str, ...], list[tuple[ActionInfo, object]]] = defaultdict(list)
        self._tested = False

    def judge(self, call: ToolCall | None, result: ToolResult, *, old: bool) -> str | None:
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
            return self._judge_read(done, call and call.arguments, result, old)
        return "Old output removed." if old else None

    def _judge_read(self, read: ActionInfo, arguments: object, result: ToolResult, old: bool) -> str | None:
        if self._edited.intersection(read.paths):
            return _STALE
        later = self._reads[read.paths]
        if any(how == arguments or _covers(other, read) for other, how in later):
            return _REREAD
        if old:
            self._room -= text_tokens(result.text)
            # Of several old reads of one file, only the newest is worth its room.
            if self._room < 0 or later:
                return _OLD_READ
        later.append((read, arguments))
        return None


def _covers(later: ActionInfo, earlier: ActionInfo) -> bool:
    if not later.lines or not earlier.lines:
        return False
    return earlier.lines[0] in later.lines and earlier.lines[-1] in later.lines


def _sparing_skills(stub: Callable[[ToolResult], ToolResult]) -> Callable[[ToolResult], ToolResult]:
    """A loaded skill is instructions to follow, not output that has served its purpose."""
    return lambda result: result if result.kind == "skill" else stub(result)
