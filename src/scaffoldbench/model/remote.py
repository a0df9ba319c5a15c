"""One streamed attempt at a call, which can be cancelled at any moment and always says what it cost."""

import gc
import importlib
import os
import re
import threading
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cache
from types import ModuleType
from typing import Any, ClassVar, Generic, TypeVar

from scaffoldbench.config import Spec
from scaffoldbench.model.failure import CallFailed, refused
from scaffoldbench.model.prices import price
from scaffoldbench.model.settings import ModelSettings
from scaffoldbench.model.wire import Json
from scaffoldbench.record.messages import Message, Reply, Request
from scaffoldbench.record.tokens import request_tokens
from scaffoldbench.record.usage import Bill, Usage

S = TypeVar("S", bound=ModelSettings)

_POLL_SECONDS = 0.1
_CONNECT_SECONDS = 10
# llama.cpp reports a tool call that its model garbled as a fault of its own.
_GARBLED = re.compile(r"failed to parse (tool call|input)|does not match the expected", re.IGNORECASE)

_connecting = threading.Lock()
_clients: dict[tuple[str | None, ...], Any] = {}


class Draft(ABC):
    """A reply as its events arrive."""

    def __init__(self, model: str, settings: ModelSettings, request: Request) -> None:
        self.model = model
        self.settings = settings
        self.request = request

    @abstractmethod
    def feed(self, event: Json) -> None: ...

    @abstractmethod
    def reply(self) -> Reply | None:
        """`None` until the server has said that the reply is whole."""

    @abstractmethod
    def bill(self) -> Bill | None:
        """What has been used so far. `None` if there is no sign that the model began."""

    def priced(self, usage: Usage, *, estimated: bool = False) -> Bill:
        ttl = self.settings.cache_ttl
        return Bill(usage=usage, cost_usd=price(self.model, usage, ttl), cache_ttl=ttl, estimated=estimated)

    def guess(self, output: int = 0) -> Bill:
        return self.priced(Usage(input=request_tokens(self.request), output=output), estimated=True)


class RemoteModel(ABC, Generic[S]):
    """Holds no connection, so it can be pickled. Keys come from the process that makes the call."""

    sdk: ClassVar[str]
    variables: ClassVar[tuple[str, ...]]
    """The environment variables that the SDK's client depends on."""

    def __init__(self, name: str, settings: S) -> None:
        self.name = name
        self.settings = settings
        self.id = Spec.parse(name).name.partition("/")[2]

    @abstractmethod
    def connect(self, sdk: ModuleType) -> Any:
        """The SDK's client."""

    @abstractmethod
    def post(self, request: Request) -> tuple[str, bytes, Json]:
        """The path, the body and the SDK's request options."""

    @abstractmethod
    def draft(self, request: Request) -> Draft: ...

    def warm_up(self) -> None:
        with suppress(CallFailed):  # the first call will report it
            self._client()

    def complete(self, request: Request, cancel: threading.Event) -> Reply:
        client = self._client()
        if cancel.is_set():
            raise CallFailed("cancelled", "Cancelled.")
        draft, feeding, errors = self.draft(request), threading.Lock(), list[Exception]()
        path, body, options = self.post(request)
        sdk = importlib.import_module(self.sdk)
        options["timeout"] = sdk.Timeout(self.settings.timeout, connect=_CONNECT_SECONDS)

        def read() -> None:
            # Bytes in and plain dictionaries out: the SDK's typed layer walks the whole history on each call.
            try:
                with client.post(
                    path,
                    content=body,
                    options=options,
                    cast_to=object,
                    stream=True,
                    stream_cls=sdk.Stream[object],
                ) as events:
                    for event in events:
                        with feeding:
                            draft.feed(event)
                        if cancel.is_set():
                            return
            except Exception as error:
                errors.append(error)

        # A blocked read cannot be interrupted, so it is left behind on a thread of its own.
        reader = threading.Thread(target=read, name="model-call", daemon=True)
        reader.start()
        while reader.is_alive() and not cancel.is_set():
            reader.join(_POLL_SECONDS)
        with feeding:
            return _outcome(draft, errors[0] if errors else None, sdk, cancelled=cancel.is_set())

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
                    _clients[key] = self.connect(_import_quickly(self.sdk))
                except Exception as error:
                    message = f"Check {', '.join(self.variables)}. The SDK says: {error}"
                    raise CallFailed("fatal", message) from None
            return _clients[key]


def variable(name: str) -> str | None:
    """A variable's value, without the line end or spaces that a key often picks up from a file."""
    return os.environ.get(name, "").strip() or None


def _outcome(draft: Draft, error: Exception | None, sdk: ModuleType, *, cancelled: bool) -> Reply:
    if reply := draft.reply():
        return reply
    if error is None and cancelled:
        raise CallFailed("cancelled", "Cancelled.", draft.bill() or draft.guess())
    if isinstance(error, sdk.APIError) and _GARBLED.search(str(error)):
        bill = draft.bill() or draft.guess()
        return Reply(message=Message(role="assistant", blocks=()), stop="malformed", bill=bill)
    failure = _failure(error, sdk)
    # A server that took the prompt and fell silent may well charge for it.
    silent = type(error and error.__cause__).__name__ == "ReadTimeout"
    failure.bill = draft.bill() or (draft.guess() if silent else failure.bill)
    raise failure


def _failure(error: Any, sdk: ModuleType) -> CallFailed:
    import httpx2

    if error is None:
        return CallFailed("outage", "The stream ended before the reply did.")
    cause = error.__cause__ or error
    if isinstance(error, sdk.APIStatusError):
        return refused(error.status_code, _detail(error), error.response.headers)
    if isinstance(cause, httpx2.UnsupportedProtocol | httpx2.LocalProtocolError):
        return CallFailed(
            "fatal", "The request cannot be sent. Check the base URL (with http://) and the key."
        )
    if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout):
        return CallFailed("unreachable", f"Cannot connect to {error.request.url} ({cause}).")
    if isinstance(error, sdk.APIConnectionError | httpx2.TransportError):
        return CallFailed("outage", f"The connection broke ({type(cause).__name__}: {cause}).")
    if isinstance(error, sdk.APIError):
        return refused(200, _detail(error), {})
    if type(error).__module__.startswith(sdk.__name__) or "authentication" in str(error):
        return CallFailed("fatal", f"Check the credentials, then resume the run. {error}")
    return CallFailed("outage", f"The stream cannot be read ({type(error).__name__}: {error}).")


def _detail(error: Any) -> str:
    """The server's own words, and its names for the error."""
    body = error.body.get("error", error.body) if isinstance(error.body, dict) else error.body
    if not isinstance(body, dict) or "message" not in body:
        return str(body or error)
    given = (body.get("type"), body.get("code"), getattr(error, "error_code", None))
    names = ", ".join(dict.fromkeys(name for name in given if isinstance(name, str)))
    return f"{body['message']} ({names})" if names else str(body["message"])


@cache
def _import_quickly(name: str) -> ModuleType:
    """An SDK defines thousands of classes, and the collector takes a third of the time looking at them."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        if collecting:
            gc.enable()
