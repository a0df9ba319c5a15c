"""The base class of the models that are called through a provider's SDK."""

import os
import re
import threading
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar
from urllib.parse import parse_qsl

from scaffoldbench.config import Spec, merge
from scaffoldbench.model.dialect import Dialect, refused_field
from scaffoldbench.model.failure import CallFailed
from scaffoldbench.model.overflow import RefusedSize, usable_input
from scaffoldbench.model.prices import listed_window
from scaffoldbench.model.settings import ModelSettings, variable
from scaffoldbench.model.stream import Attempt, StreamAccumulator, TokenCount
from scaffoldbench.model.unparsed_call import leaves_a_call_in_text
from scaffoldbench.model.wire import SAMPLING, Json, with_fields
from scaffoldbench.record.messages import Message, Reply, Request
from scaffoldbench.record.tokens import request_tokens
from scaffoldbench.record.wire import TOKEN_COUNTS, WireRequest
from scaffoldbench.redaction import treat_as_secret
from scaffoldbench.startup import import_quickly

S = TypeVar("S", bound=ModelSettings)

_CONNECT_SECONDS = 10

_connecting = threading.Lock()
_clients: dict[tuple[object, ...], Any] = {}


class Post(NamedTuple):
    """One HTTP request, and what reads its response."""

    path: str
    body: bytes
    options: Json
    """The SDK's."""
    accumulator: StreamAccumulator


class SdkModel(ABC, Generic[S]):
    """A `Model` over an SDK. It holds no connection, and takes its key from the process that calls it."""

    variables: ClassVar[tuple[str, ...]] = ()
    """What the SDK's client depends on in the environment, beside the address and the key."""

    def __init__(self, name: str, settings: S) -> None:
        self.name = name
        self.settings = settings
        self.id = Spec.parse(name).name.partition("/")[2]
        self.dialect = Dialect()
        """That of the last request which the server took."""
        self._tokens_per_byte = 0.0
        """In the same request."""

    @abstractmethod
    def connect(self, sdk: ModuleType, **common: Any) -> Any:
        """The SDK's client."""

    @abstractmethod
    def post(self, request: Request, longest: int, dialect: Dialect) -> Post:
        """The request in the provider's protocol, for a reply of at most `longest` tokens."""

    @abstractmethod
    def forward(self, wire: WireRequest) -> tuple[str, Json]:
        """The path and the SDK's request options, for an outside agent's request."""

    @abstractmethod
    def overrides(self, wire: WireRequest, max_tokens: int | None) -> Json:
        """The fields of an outside agent's request that the parameters in the model's name replace."""

    @abstractmethod
    def accumulator(self, request: Request, forwarded: WireRequest) -> StreamAccumulator:
        """What reads the response to an outside agent's request."""

    def sdk(self) -> ModuleType:
        return import_quickly(self.settings.sdk)

    def speaks(self, wire: WireRequest) -> bool:
        """Whether the server takes this request in its own protocol."""
        return TOKEN_COUNTS.get(wire.path, wire.path) in self.settings.paths

    def longest_reply(self, request: Request) -> int:
        most: int = self.settings.max_output
        return self.settings.max_tokens or min(
            request.options.get(SAMPLING, {}).get("max_tokens") or most, most
        )

    def corrected(self, dialect: Dialect, refusal: CallFailed, request: Request) -> Dialect:
        """The dialect in which to ask again, or the same one if the refusal suggests none."""
        return dialect

    @property
    def chosen_fields(self) -> dict[str, str]:
        """Each field of a request that the user has set, and the parameter that did it."""
        return {name: f"extra.{name}" for name in self.settings.extra}

    def remedy(self, refusal: CallFailed) -> str | None:
        """What the user must change, if every request would be refused for the same reason."""
        name = refused_field(refusal, self.chosen_fields)
        return name and f"The server refuses `{self.chosen_fields[name]}`. Change or remove that parameter."

    def payload(self, body: bytes) -> Json:
        """The argument that gives the SDK the body. Its typed layer would walk the whole history."""
        return {"content": body}

    def warm_up(self) -> None:
        with suppress(CallFailed):  # the first call will report it
            self._client()

    def complete(self, request: Request, cancel: threading.Event) -> Reply:
        self._client()
        wire = request.wire
        if wire and self.speaks(wire):
            reply = self._pass_through(request, wire, cancel)
        elif wire and wire.counts_tokens:
            raise CallFailed("rejected", "The server does not count tokens in this protocol.")
        else:
            reply = _with_details(self._ask(request, cancel), translated_from=wire and wire.path)
        return _with_details(reply, unparsed_tool_call=leaves_a_call_in_text(reply.message, request.tools))

    def _ask(self, request: Request, cancel: threading.Event) -> Reply:
        """A refusal is free, so one that shows what the server would take is answered with that at once."""
        longest = usual = request.options.get("max_tokens") or self.longest_reply(request)
        tried = [self.dialect]
        while True:
            post = self.post(request, longest, tried[-1])
            try:
                reply = self._send(post, cancel)
            except CallFailed as failure:
                if not failure.is_free_refusal:
                    raise
                if failure.is_filtered:
                    nothing, details = Message(role="assistant", blocks=()), {"refusal": str(failure)}
                    return Reply(message=nothing, stop="refusal", bill=failure.bill, details=details)
                size = self._size(failure, request, post, longest)
                if (dialect := self.corrected(tried[-1], failure, request)) not in tried:
                    tried.append(dialect)
                elif remedy := failure.kind == "rejected" and self.remedy(failure):
                    raise failure.as_kind("fatal", remedy) from None
                elif size.shorter_reply_may_fit and longest > self.settings.min_output:
                    longest = max(longest // 2, self.settings.min_output)
                elif size.is_overflow:
                    raise failure.as_kind("overflow") from None
                elif size.names_reply_limit:
                    advice = "Set `max_tokens=` and `window=` to what the server takes."
                    raise failure.as_kind("fatal", advice) from None
                else:
                    raise
            else:
                if len(tried) > 1:
                    self.dialect = tried[-1]
                return _with_details(reply, max_tokens_lowered_to=longest < usual and longest)

    def _size(self, failure: CallFailed, request: Request, post: Post, longest: int) -> RefusedSize:
        prompt = max(request_tokens(request), round(len(post.body) * self._tokens_per_byte))
        limit = usable_input(self.name, self.settings.window or listed_window(self.name))
        return RefusedSize(failure, prompt, longest, limit)

    def _pass_through(self, request: Request, wire: WireRequest, cancel: threading.Event) -> Reply:
        fields: Json = {"model": self.id}
        if wire.counts_tokens:
            accumulator: StreamAccumulator = TokenCount(self.name, self.settings, request, wire)
        else:
            accumulator = self.accumulator(request, wire)
            fields |= self.overrides(wire, request.options.get("max_tokens") or self.settings.max_tokens)
            extra = self.settings.extra
            fields = merge({name: wire.body.get(name) for name in extra} | fields, extra)
        changed = {name: value for name, value in fields.items() if value != wire.body.get(name)}
        path, options = self.forward(wire)
        post = Post(path, with_fields(wire, changed), options, accumulator)
        try:
            return _with_details(self._send(post, cancel), replaced_fields=changed)
        except CallFailed as failure:
            if failure.is_free_refusal and self._size(failure, request, post, 0).is_overflow:
                raise failure.as_kind("overflow") from None
            raise

    def _send(self, post: Post, cancel: threading.Event) -> Reply:
        if cancel.is_set():
            raise CallFailed("cancelled", "Cancelled.")
        client, sdk = self._client(), self.sdk()
        options = post.options | {"timeout": sdk.Timeout(self.settings.timeout, connect=_CONNECT_SECONDS)}
        send = partial(client.post, post.path, **self.payload(post.body), options=options, cast_to=object)
        reply = Attempt(post.accumulator, sdk).run(
            partial(send, stream=True, stream_cls=sdk.Stream[object]), cancel
        )
        if not reply.bill.estimated:
            self._tokens_per_byte = (reply.context_tokens or reply.bill.usage.prompt) / len(post.body)
        return reply

    def _client(self) -> Any:
        settings = self.settings
        names = (settings.key_variable, settings.url_variable, *self.variables)
        chosen = self.id, settings.base_url, settings.api_key_env, getattr(settings, "region", None)
        key = (type(settings), *chosen, *names, *map(os.environ.get, names))
        with _connecting:
            if key not in _clients:
                _clients[key] = self._new_client(names)
            return _clients[key]

    def _new_client(self, variables: tuple[str, ...]) -> Any:
        if self.settings.api_key_env:
            treat_as_secret(self.settings.api_key_env)
        for name in variables:
            if not name.endswith("CREDENTIALS") and not re.fullmatch("[ -~]*", variable(name) or ""):
                raise CallFailed("fatal", f"{name} holds a character that cannot be sent. Set it again.")
        try:
            sdk = self.sdk()
            # The HTTP client that an SDK makes for itself has a finaliser that can fail at exit.
            return self.connect(sdk, max_retries=0, http_client=sdk.DefaultHttpxClient())
        except Exception as error:
            raise CallFailed("fatal", f"Check {', '.join(variables)}. The SDK says: {error}") from None


def _with_details(reply: Reply, **details: object) -> Reply:
    """Those that are false or empty are left out."""
    added = {name: value for name, value in details.items() if value}
    return reply.model_copy(update={"details": reply.details | added}) if added else reply


def url_options(address: str) -> Json:
    """The SDK's arguments for an address. It would put a request's path after a query."""
    url, _, query = address.partition("?")
    return {"base_url": url} | ({"default_query": dict(parse_qsl(query))} if query else {})
