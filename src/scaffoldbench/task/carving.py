"""`Carving`: the `[carve]` table of a task's file."""

from typing import Annotated

from pydantic import Field

from scaffoldbench.config import Config


class Carving(Config):
    """The functions whose bodies a task removes from its source."""

    lines: int | None = Field(default=None, gt=0)
    """How many lines of code that is. Only a label."""
    functions: dict[str, Annotated[tuple[str, ...], Field(min_length=1)]] = Field(min_length=1)
    """By file. A method is `Type.name`, and the second definition of a name in its file is `name#2`."""
