"""A request as an outside agent sent it, and how a trace stores such requests without repeating them."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

from pydantic_core import from_json, to_json

from scaffoldbench.record.base import Record

MESSAGES = "/v1/messages"
CHAT = "/v1/chat/completions"
RESPONSES = "/v1/responses"
TOKEN_COUNTS = {f"{MESSAGES}/count_tokens": MESSAGES, f"{RESPONSES}/input_tokens": RESPONSES}
"""Each path that counts a request's tokens, and the path that would answer that request."""


class WireRequest(Record):
    """An HTTP request to a model's API. It has only the headers that a provider may be sent."""

    path: str
    headers: dict[str, str]
    body: dict[str, Any]

    @property
    def counts_tokens(self) -> bool:
        return self.path in TOKEN_COUNTS

    @property
    def streams(self) -> bool:
        return self.body.get("stream") is True

    @cached_property
    def parts(self) -> dict[str, bytes | list[bytes]]:
        """The JSON of each field of the body or, for a list, of each of its items."""
        return {
            name: list(map(to_json, value)) if isinstance(value, list) else to_json(value)
            for name, value in self.body.items()
        }

    @property
    def all_parts(self) -> list[bytes]:
        return [item for part in self.parts.values() for item in (part if isinstance(part, list) else [part])]


class StoredRequest(Record):
    """A `WireRequest` in a trace, as the ids of its parts."""

    path: str
    headers: int
    body: dict[str, int | tuple[tuple[int, int], ...]]
    """For a list, the ranges of its items' ids, each with an exclusive end."""

    @classmethod
    def of(cls, request: WireRequest, id_of: Callable[[bytes], int]) -> "StoredRequest":
        body = {
            name: _ranges(map(id_of, part)) if isinstance(part, list) else id_of(part)
            for name, part in request.parts.items()
        }
        return cls(path=request.path, headers=id_of(to_json(request.headers)), body=body)

    def rebuilt(self, parts: Mapping[int, str]) -> WireRequest:
        body = {
            name: from_json(parts[ids])
            if isinstance(ids, int)
            else [from_json(parts[number]) for first, end in ids for number in range(first, end)]
            for name, ids in self.body.items()
        }
        return WireRequest(path=self.path, headers=from_json(parts[self.headers]), body=body)


def _ranges(numbers: Iterable[int]) -> tuple[tuple[int, int], ...]:
    ranges: list[tuple[int, int]] = []
    for number in numbers:
        first = ranges.pop()[0] if ranges and ranges[-1][1] == number else number
        ranges.append((first, number + 1))
    return tuple(ranges)
