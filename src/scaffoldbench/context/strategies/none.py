from typing import ClassVar

from scaffoldbench.config import Config
from scaffoldbench.context.situation import Situation
from scaffoldbench.record.messages import Request


class NoCompaction(Config):
    """The whole history is sent. Overflow ends the trial, and counts."""

    name: ClassVar[str] = "none"

    def compact(self, request: Request, situation: Situation) -> Request:
        return situation.view
