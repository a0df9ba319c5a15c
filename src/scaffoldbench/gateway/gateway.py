"""`Gateway`: checks each of an agent's requests, asks the model, and answers in the agent's protocol."""

import json
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from pydantic_core import from_json, to_json

from scaffoldbench.errors import TrialEnded
from scaffoldbench.files import content_hash
from scaffoldbench.formatting import encodable
from scaffoldbench.gateway import headers
from scaffoldbench.gateway.chat_api import ChatApi
from scaffoldbench.gateway.headers import Caller
from scaffoldbench.gateway.http import EVENT_STREAM, JSON, HttpRequest, Response
from scaffoldbench.gateway.messages_api import MessagesApi
from scaffoldbench.gateway.protocol import Api, ApiError
from scaffoldbench.gateway.reasoning import Reasoning
from scaffoldbench.gateway.request_builder import Headings, RequestBuilder
from scaffoldbench.gateway.responses_api import ResponsesApi
from scaffoldbench.model.protocol import Model
from scaffoldbench.model.wire import Json, require_shallow, without_surrogates
from scaffoldbench.record.messages import Reply, Request
from scaffoldbench.record.trace import TraceWriter
from scaffoldbench.record.wire import CHAT, MESSAGES, RESPONSES, TOKEN_COUNTS, WireRequest

MAX_STORED_BYTES = 128 << 20
"""Of the distinct parts of a trial's requests, all of which go into its trace."""

_THREADS = 32  # at most; the relay has fewer requests open
_PART_OVERHEAD = 500  # what a part takes in memory beyond its text
_APIS: dict[str, Api] = {MESSAGES: MessagesApi(), CHAT: ChatApi(), RESPONSES: ResponsesApi()}
_STANDARD_TIERS = (None, "auto", "default", "standard_only")


@dataclass(frozen=True)
class Policy:
    """What an agent's requests may ask for, and how they are read."""

    models: Mapping[str, Model]
    """By the name that a request gives."""
    max_requests: int
    workdir: str
    headings: Headings = field(default_factory=lambda: Headings({}))
    extra_fields: Collection[str] = ()


class Gateway:
    """Serves one trial, each request on a thread of its own.

    A reply is sent only when it is whole and in the trace. So a broken stream is retried unseen, and no
    tool runs on half a reply.
    """

    def __init__(
        self,
        policy: Policy,
        ask: Callable[[Request, Caller | None, Model], Reply],
        trace: TraceWriter,
        end_trial: Callable[[Exception], None],
    ) -> None:
        """`ask` raises `ApiError` for what the agent should hear. Any other error goes to `end_trial`."""
        self.requests = 0
        self._policy = policy
        self._ask = ask
        self._trace = trace
        self._end_trial = end_trial
        self._reasoning = Reasoning()
        self._parts: set[bytes] = set()
        self._stored_bytes = 0
        self._late_errors: dict[str, ApiError] = {}
        self._open: set[Response] = set()
        self._threads = ThreadPoolExecutor(_THREADS, "gateway")

    def handle(self, http: HttpRequest) -> None:
        """Returns at once."""
        self.requests += 1
        if self.requests > (most := self._policy.max_requests):
            self._end_trial(TrialEnded("max_requests", f"The agent made over {most:,} requests."))
        else:
            self._open.add(response := Response(http))
            self._threads.submit(self._serve, http, response)

    def keep_alive(self) -> None:
        """Call it a few times a second."""
        for response in list(self._open):
            response.keep_alive()

    def close(self) -> None:
        """Wait for the calls under way, so that all are in the trace."""
        self._threads.shutdown()

    def _serve(self, http: HttpRequest, response: Response) -> None:
        # The SDKs differ on whether the base URL ends in /v1.
        path = "/v1/" + http.path.partition("?")[0].removeprefix("/v1/").removeprefix("v1/").lstrip("/")
        api, streams = _APIS.get(TOKEN_COUNTS.get(path, path), _APIS[MESSAGES]), False
        try:
            if self._late_errors and (late := self._late_errors.pop(content_hash(http.body), None)):
                raise late
            wire, request, model = self._read(http, path, api)
            if streams := wire.streams:
                response.expect_stream(api.ping)
            request = self._reasoning.restored(request)
            reply = self._ask(request, headers.caller(http.headers), model)
            self._reasoning.keep(request, reply)
            response.finish(200, EVENT_STREAM if streams else JSON, _encoded(reply, wire, api))
        except ApiError as error:
            self._send_error(http, response, api, error, streams=streams)
        except Exception as error:  # the agent gets no answer, so it cannot react before it is stopped
            self._end_trial(error)
        finally:
            self._open.remove(response)

    def _send_error(
        self, http: HttpRequest, response: Response, api: Api, error: ApiError, *, streams: bool
    ) -> None:
        if not response.stop_filler():
            response.finish(error.status, JSON, to_json(api.error(error)))
            return
        # An SDK would take an error with status 200 for a reply. Its retry gets the status at once.
        self._late_errors[content_hash(http.body)] = ApiError(error.kind, str(error))
        if streams:
            response.finish(200, EVENT_STREAM, api.error_event(error))
        else:
            response.break_off()

    def _read(self, http: HttpRequest, path: str, api: Api) -> tuple[WireRequest, Request, Model]:
        try:
            if http.method != "POST" or (path not in _APIS and path not in TOKEN_COUNTS):
                served = ", ".join([*_APIS, *TOKEN_COUNTS])
                raise ApiError(
                    "not_found", f"{http.method:.10} {http.path:.80} is not served. POST to {served}."
                )
            body, builder = _parsed(http.body), RequestBuilder(self._policy.workdir, self._policy.headings)
            model = self._permitted_model(body, api)
            api.read(body, builder)
            wire = WireRequest.model_construct(path=path, headers=headers.forwarded(http.headers), body=body)
            self._check_new_parts(wire)
            return wire, builder.build(wire), model
        except ApiError as error:
            kind, reason = error.kind, str(error)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            kind, reason = (
                "invalid",
                f"The body is no request to {path} ({type(error).__name__}: {error!s:.200}).",
            )
        self._trace.note("refused_request", reason=(reason := encodable(reason)))
        raise ApiError(kind, reason)

    def _permitted_model(self, body: Json, api: Api) -> Model:
        """Raises `ApiError` unless the request stays within the run's models, at their standard prices."""
        policy = self._policy
        for name, value in body.items():
            is_unset = value is None or value is False  # not `{}`, which turns a feature on
            if not is_unset and name not in api.fields and name not in policy.extra_fields:
                raise ApiError(
                    "forbidden", f"The field `{name:.80}` is not allowed. See `extra_fields` in [agent]."
                )
        if body.get("service_tier") not in _STANDARD_TIERS:
            raise ApiError("forbidden", "That `service_tier` has a price that the harness does not know.")
        if not isinstance(body.get("stream") or False, bool):
            raise ValueError("`stream` must be true or false")
        if (name := body["model"]) not in policy.models:
            raise ApiError(
                "forbidden", f"`{name!s:.80}` is not the run's model. Use $MODEL, or list it in `models`."
            )
        return policy.models[name]

    def _check_new_parts(self, wire: WireRequest) -> None:
        new = {to_json(wire.headers), *wire.all_parts} - self._parts
        require_shallow(list(map(from_json, new)))
        self._parts |= new
        self._stored_bytes += sum(map(len, new)) + _PART_OVERHEAD * len(new)
        if self._stored_bytes > MAX_STORED_BYTES:
            raise TrialEnded("max_requests", f"The agent's requests hold over {MAX_STORED_BYTES >> 20} MiB.")


def _parsed(data: bytes) -> Json:
    with suppress(ValueError):
        return dict(from_json(data, allow_inf_nan=False))
    # JavaScript that cuts a string in the middle of a character sends a lone surrogate.
    return dict(from_json(without_surrogates(json.loads(data)), allow_inf_nan=False))


def _encoded(reply: Reply, wire: WireRequest, api: Api) -> bytes:
    if wire.counts_tokens:
        return to_json(reply.wire or {"input_tokens": reply.context_tokens})
    if not wire.streams:
        return to_json(reply.wire or api.response(reply, wire.body))
    return api.encode_stream(reply.wire or api.events(api.response(reply, wire.body)), wire.body)
