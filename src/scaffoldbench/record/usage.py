"""Token counts and money."""

from collections.abc import Iterable
from math import fsum
from typing import Literal

from pydantic import Field

from scaffoldbench.record.base import Record


class Usage(Record):
    """Four counts that never overlap: `input` excludes what was read from or written to the cache."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write

    @property
    def total(self) -> int:
        return self.prompt + self.output

    def __add__(self, other: "Usage") -> "Usage":
        return total_usage((self, other))


class Bill(Record):
    """What one attempt at a call was charged."""

    usage: Usage = Field(default_factory=Usage)
    cost_usd: float | None = None
    """`None` when the price is unknown."""
    cache_ttl: Literal["5m", "1h"] | None = None
    estimated: bool = False
    """The counts are ours, because no provider gave any."""


def split_prompt(prompt: int, read: int, written: int, output: int) -> Usage:
    """From a count of the whole prompt, which includes what was read from the cache and written to it."""
    read = min(prompt, read)
    written = min(prompt - read, written)
    return Usage(input=prompt - read - written, cache_read=read, cache_write=written, output=output)


def total_usage(usages: Iterable[Usage]) -> Usage:
    parts = list(usages)
    return Usage(
        input=sum(part.input for part in parts),
        cache_read=sum(part.cache_read for part in parts),
        cache_write=sum(part.cache_write for part in parts),
        output=sum(part.output for part in parts),
    )


def total_cost(costs: Iterable[float | None]) -> float | None:
    """The sum in dollars, which is unknown (`None`) as soon as one part is."""
    parts = list(costs)
    return None if None in parts else fsum(part for part in parts if part)
