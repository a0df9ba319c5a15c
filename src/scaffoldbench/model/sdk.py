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
from scaffoldbench.model.stream import Attempt, StreamAccumulator
from scaffoldbench.model.wire import Json
from scaffoldbench.record.messages import Reply, Request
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
    def accumulator(self, request: Request) -> StreamAccumulator: ...

    def warm_up(self) -> None:
        with suppress(CallFailed):  # the first call will report it
            self._client()

    def complete(self, request: Request, cancel: threading.Event) -> Reply:
        client = self._client()
        if cancel.is_set():
            raise CallFailed("cancelled", "Cancelled.")
        path, body, options = self.post(request)
        sdk = importlib.import_module(self.sdk)
        options["timeout"] = sdk.Timeout(self.settings.timeout, connect=_CONNECT_SECONDS)
        # Bytes in and plain dictionaries out: the SDK's typed layer walks the whole history on each call.
        send = partial(client.post, path, content=body, options=options, cast_to=object)
        return Attempt(self.accumulator(request), sdk).run(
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


def variable(name: str) -> str | None:
    """A variable's value, without the line end or spaces that a key often picks up from a file."""
    return os.environ.get(name, "").strip() or None


def base_url(name: str, default: str) -> str | None:
    """CI systems set a variable that has no value to nothing, which the SDKs would take for an address."""
    return variable(name) or (default if name in os.environ else None)
