"""Dropping turns, and the two controls: dropping nothing, and dropping only thinking."""

from typing import ClassVar

from pydantic import Field

from scaffoldbench.config import Config
from scaffoldbench.context.compaction_context import CompactionContext
from scaffoldbench.context.repair import DROPPED
from scaffoldbench.context.strategies.trigger import Batched, Size, Triggered
from scaffoldbench.context.turns import join, remark, split, with_messages, without_thinking
from scaffoldbench.record.messages import Message, Request


class NoCompaction(Config):
    """The whole history is sent. Overflow ends the trial, and counts."""

    name: ClassVar[str] = "none"

    def compact(self, request: Request, context: CompactionContext) -> Request:
        return context.view


class DropThinking(Batched):
    """Does what every edit of the history does by the way, and nothing else. It overflows as `none` does."""

    name: ClassVar[str] = "drop_thinking"

    def compact(self, request: Request, context: CompactionContext) -> Request:
        view = context.view
        return with_messages(view, map(without_thinking, view.messages)) if self.due(context) else view


class Fifo(Triggered):
    """Drops the oldest turns."""

    name: ClassVar[str] = "fifo"

    at: Size = Field(default=0.75, gt=0)
    to: float = Field(default=0.5, ge=0, lt=1)
    """The part of the context that stays. Dropping much at once spares the cache."""
    keep_task: bool = True

    def shrink(self, request: Request, context: CompactionContext) -> Request:
        view = context.view
        if not self.keep_task and len(turns := split(view)[1]) > 1:
            view = join(view, (Message(role="user", blocks=(remark(DROPPED),)),), turns)
        return context.drop_oldest(view, self.to * min(context.tokens, self.threshold(context)))
