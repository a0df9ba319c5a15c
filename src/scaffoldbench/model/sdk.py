"""The base class of the models that are called through a provider's SDK."""

import importlib
import os
import re
import threading
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any, ClassVar, Generic, TypeVar

from scaffoldbench.config import Spec
from scaffoldbench.model.failure import CallFailed
from scaffoldbench.model.settings import ModelSettings
from scaffoldbench.model.stream import Attempt, StreamAccumulator, TokenCount
from scaffoldbench.model.wire import Json, with_fields
from scaffoldbench.record.messages import Reply, Request
from scaffoldbench.record.wire import TOKEN_COUNTS, WireRequest
from scaffoldbench.startup import import_quickly

S = TypeVar("S", bound=ModelSettings)

_CONNECT_SECONDS = 10

_connecting = threading.Lock()
_clients: dict[tuple[str | None, ...], Any] = {}


class SdkModel(ABC, Generic[S]):
    """A `Model` over an SDK. It holds no connection, and takes its key from the process that calls it."""

    sdk: ClassVar[str]
    variables: ClassVar[tuple[str, ...]]
    """The environment variables that the SDK's client depends on."""

    def __init__(self, name: str, settings: S) -> None:
        self.name = name
        self.settings = settings
        self.id = Spec.parse(name).name.partition("/")[2]

    @abstractmethod
    def connect(self, sdk: ModuleType, **common: Any) -> Any:
        """The SDK's client."""

    @abstractmethod
    def post(self, request: Request) -> tuple[str, bytes, Json]:
        """The path, the body and the SDK's request options."""

    @abstractmethod
    def forward(self, wire: WireRequest) -> tuple[str, Json]:
        """The path and the SDK's request options, for an outside agent's request."""

    @abstractmethod
    def overrides(self, wire: WireRequest, max_tokens: int | None) -> Json:
        """The fields of an outside agent's request that the parameters in the model's name replace."""

    @abstractmethod
    def accumulator(self, request: Request, forwarded: WireRequest | None) -> StreamAccumulator: ...

    def speaks(self, path: str) -> bool:
        """Whether the server has this protocol."""
        return path in self.settings.paths

    def warm_up(self) -> None:
        with suppress(CallFailed):  # the first call will report it
            self._client()

    def complete(self, request: Request, cancel: threading.Event) -> Reply:
        self._client()
        if cancel.is_set():
            raise CallFailed("cancelled", "Cancelled.")
        wire = request.wire
        if wire and self.speaks(TOKEN_COUNTS.get(wire.path, wire.path)):
            return self._pass_through(request, wire, cancel)
        if wire and wire.counts_tokens:
            raise CallFailed("rejected", "The server does not count tokens in this protocol.")
        reply = self._send(*self.post(request), self.accumulator(request, None), cancel)
        return _with_details(reply, translated_from=wire.path) if wire else reply

    def _pass_through(self, request: Request, wire: WireRequest, cancel: threading.Event) -> Reply:
        fields: Json = {"model": self.id}
        if wire.counts_tokens:
            accumulator: StreamAccumulator = TokenCount(self.name, self.settings, request, wire)
        else:
            accumulator = self.accumulator(request, wire)
            fields |= self.overrides(wire, request.options.get("max_tokens") or self.settings.max_tokens)
        changed = {name: value for name, value in fields.items() if value != wire.body.get(name)}
        path, options = self.forward(wire)
        reply = self._send(path, with_fields(wire, changed), options, accumulator, cancel)
        return _with_details(reply, replaced_fields=changed) if changed else reply

    def _send(
        self, path: str, body: bytes, options: Json, accumulator: StreamAccumulator, cancel: threading.Event
    ) -> Reply:
        client, sdk = self._client(), importlib.import_module(self.sdk)
        options["timeout"] = sdk.Timeout(self.settings.timeout, connect=_CONNECT_SECONDS)
        # Bytes in and plain dictionaries out: the SDK's typed layer walks the whole history on each call.
        send = partial(client.post, path, content=body, options=options, cast_to=object)
        return Attempt(accumulator, sdk).run(
            partial(send, stream=True, stream_cls=sdk.Stream[object]), cancel
        )

    def _client(self) -> Any:
        key = (self.sdk, *map(os.environ.get, self.variables))
        with _connecting:
            if key not in _clients:
                for name in self.variables:
                    if not re.fullmatch("[ -~]*", variable(name) or ""):
                        raise CallFailed(
                            "fatal", f"{name} holds a character that cannot be sent. Set it again."
                        )
                try:
                    sdk = import_quickly(self.sdk)
                    # The HTTP client that an SDK makes for itself has a finaliser that can fail at exit.
                    _clients[key] = self.connect(sdk, max_retries=0, http_client=sdk.DefaultHttpxClient())
                except Exception as error:
                    message = f"Check {', '.join(self.variables)}. The SDK says: {error}"
                    raise CallFailed("fatal", message) from None
            return _clients[key]


def _with_details(reply: Reply, **details: object) -> Reply:
    return reply.model_copy(update={"details": reply.details | details})


def variable(name: str) -> str | None:
    """A variable's value, without the line end or spaces that a key often picks up from a file."""
    return os.environ.get(name, "").strip() or None


def base_url(name: str, default: str) -> str | None:
    """CI systems set a variable that has no value to nothing, which the SDKs would take for an address."""
    return variable(name) or (default if name in os.environ else None)
