"""The `Api` protocol, which each of the gateway's three model APIs implements, and its errors."""

import json
from collections.abc import Iterable
from typing import Literal, Protocol

from pydantic_core import to_json

from scaffoldbench.gateway.request_builder import RequestBuilder
from scaffoldbench.model.wire import Json
from scaffoldbench.record.messages import Reply, ToolCall

ErrorKind = Literal["invalid", "overflow", "forbidden", "not_found"]

_STATUSES: dict[ErrorKind, int] = {"invalid": 400, "overflow": 400, "forbidden": 403, "not_found": 404}


class ApiError(Exception):
    """An error to answer the agent with."""

    def __init__(self, kind: ErrorKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind
        self.status = _STATUSES[kind]


class Api(Protocol):
    """Converts between one model API and our own requests and replies."""

    fields: frozenset[str]
    """The fields that a request may have. Any other might reach a network, another model or another price."""
    ping: bytes

    def read(self, body: Json, request: RequestBuilder) -> None:
        """Add the body's content to `request`. Raises `ApiError` for anything that a provider would run."""

    def response(self, reply: Reply, body: Json) -> Json:
        """The reply of a model that has another protocol, as the response to `body`."""

    def events(self, response: Json) -> Iterable[Json]:
        """The same as a stream."""

    def encode_stream(self, events: Iterable[Json], body: Json) -> bytes: ...

    def error(self, error: ApiError) -> Json: ...

    def error_event(self, error: ApiError) -> bytes: ...


def runs_at_provider(what: object) -> ApiError:
    message = f"`{what!s:.80}` would run or fetch something at the provider, and the agent has no network."
    return ApiError("forbidden", message)


def arguments_text(call: ToolCall) -> str:
    """Arguments that were cut off or invalid stay invalid, so that the agent does not run the call."""
    return "(not valid JSON)" if call.malformed else json.dumps(call.arguments)


def named_event(event: Json) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (event["type"].encode(), to_json(event))


def openai_error(error: ApiError) -> Json:
    code, message = None, str(error)
    if error.kind == "overflow":  # agents know an overflow by these words
        code, message = "context_length_exceeded", f"This model's maximum context length is exceeded. {error}"
    return {"error": {"type": "invalid_request_error", "code": code, "message": message, "param": None}}
