"""Sends a run's OpenTelemetry spans over OTLP/HTTP, as protobuf."""

import os
import time
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

import httpx2
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, InstrumentationScope, KeyValue
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1 import trace_pb2

from scaffoldbench.errors import InfraError, InputError
from scaffoldbench.files import content_hash
from scaffoldbench.interop.exports.otel_spans import Span, trial_span
from scaffoldbench.model.failure import classify_error, safe_message
from scaffoldbench.model.rate_limiter import RetryPolicy
from scaffoldbench.record.folder import Run

MAX_BATCH_BYTES = 1 << 20

_ATTEMPTS = 5
_RETRIED = (429, 502, 503, 504)


def send(run: Run, endpoint: str | None, *, content: bool = True) -> int:
    """Send every trial's spans and return their number. Ids are deterministic, so repeats can be detected."""
    url, headers, sent = _url(endpoint), _headers(), 0
    with httpx2.Client(headers=headers, timeout=30) as client:
        for batch in _batches(run, content):
            try:
                _post(client, url, _request(run, batch))
            except InfraError as error:
                cause = str(error)
                for secret in (
                    word for value in headers.values() for word in value.split() if len(word) >= 8
                ):
                    cause = cause.replace(secret, "[hidden]")
                cause = safe_message(f"{url.partition('?')[0]}: {cause}")
                raise InfraError(
                    f"{cause} ({sent:,} spans had been sent). Fix that and export again."
                ) from None
            sent += len(batch)
    return sent


def _url(endpoint: str | None) -> str:
    base = os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT")
    url = endpoint or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or base
    if not url:
        raise InputError("Say where to send the spans, with --endpoint URL or OTEL_EXPORTER_OTLP_ENDPOINT.")
    try:
        parts = urlsplit(url.strip())
        is_valid = parts.scheme in ("http", "https") and parts.port != 0 and httpx2.URL(parts.geturl()).host
    except (ValueError, httpx2.InvalidURL):
        is_valid = False
    if not is_valid:
        raise InputError(f"`{safe_message(url)}` is not a URL. Write one like http://localhost:4318.")
    path = parts.path.rstrip("/")
    is_full_url = path.endswith("/v1/traces") or url not in (endpoint, base)
    return parts.geturl() if is_full_url else parts._replace(path=f"{path}/v1/traces").geturl()


def _headers() -> dict[str, str]:
    headers = {"content-type": "application/x-protobuf", "x-langfuse-ingestion-version": "4"}
    for variable in ("OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"):
        for pair in filter(str.strip, os.environ.get(variable, "").split(",")):
            name, _, value = (unquote(part).strip() for part in pair.partition("="))
            if not (name and value and " " not in name and pair.isascii() and (name + value).isprintable()):
                raise InputError(f"{variable} cannot be read. Write it as name=value,name=value.")
            headers[name.lower()] = value
    return headers


def _post(client: httpx2.Client, url: str, body: bytes) -> None:
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            response = client.post(url, content=body)
        except httpx2.HTTPError as error:
            problem, retry_after = f"{type(error).__name__}: {error}", None
        else:
            if response.is_success:
                return _check_accepted(response)
            problem = f"HTTP {response.status_code} {response.text}"
            if response.status_code not in _RETRIED:
                break
            retry_after = classify_error(response.status_code, "", response.headers).retry_after
        if attempt < _ATTEMPTS:
            time.sleep(RetryPolicy().delay(attempt, retry_after))
    raise InfraError(problem)


def _check_accepted(response: httpx2.Response) -> None:
    if "html" in response.headers.get("content-type", ""):
        raise InfraError("it answered with a web page, so it is not an OTLP receiver")
    try:
        outcome = service.ExportTraceServiceResponse.FromString(response.content).partial_success
    except DecodeError:  # some receivers answer in JSON
        return
    if outcome.rejected_spans:
        raise InfraError(f"it refused {outcome.rejected_spans} spans: {outcome.error_message}")


def _batches(run: Run, content: bool) -> Iterator[list[trace_pb2.Span]]:
    batch: list[trace_pb2.Span] = []
    size = 0
    for trial in run.trials:
        key = (run.manifest.created_at.isoformat(), trial.key, trial.folder)
        root = trial_span(run.manifest.name, trial, run.trace(trial))
        if root.start <= 0:  # an imported outcome has no times
            root.start = root.end = run.manifest.created_at.timestamp()
        ids = {id(span): _id(key, number) for number, (span, _) in enumerate(root.walk())}
        for span, parent in root.walk():
            encoded = _encode(span, content)
            encoded.trace_id = _id(key, "high") + _id(key, "low")
            encoded.span_id, encoded.parent_span_id = ids[id(span)], ids.get(id(parent), b"")
            if batch and size + encoded.ByteSize() > MAX_BATCH_BYTES:
                yield batch
                batch, size = [], 0
            batch.append(encoded)
            size += encoded.ByteSize()
    if batch:
        yield batch


def _id(*parts: object) -> bytes:
    return bytes.fromhex(content_hash(*parts))


def _encode(span: Span, content: bool) -> trace_pb2.Span:
    fields = {"strategy", "tokens_before", "tokens_after", "thinking_dropped"}
    return trace_pb2.Span(
        name=f"{span.operation} {span.subject}",
        kind=trace_pb2.Span.SPAN_KIND_CLIENT
        if span.operation == "chat"
        else trace_pb2.Span.SPAN_KIND_INTERNAL,
        start_time_unix_nano=_nanoseconds(span.start),
        end_time_unix_nano=_nanoseconds(span.end),
        attributes=_pairs(span.attributes(content=content)),
        events=[
            trace_pb2.Span.Event(
                name="compaction",
                time_unix_nano=_nanoseconds(event.at),
                attributes=_pairs(event.model_dump(include=fields)),
            )
            for event in span.compactions
        ],
        status=trace_pb2.Status(code=trace_pb2.Status.STATUS_CODE_ERROR, message=span.error)
        if span.error
        else None,
    )


def _request(run: Run, spans: list[trace_pb2.Span]) -> bytes:
    resource = Resource(
        attributes=_pairs({"service.name": "scaffoldbench", "scaffoldbench.run": run.manifest.name})
    )
    scoped = trace_pb2.ScopeSpans(scope=InstrumentationScope(name="scaffoldbench"), spans=spans)
    group = trace_pb2.ResourceSpans(resource=resource, scope_spans=[scoped])
    return service.ExportTraceServiceRequest(resource_spans=[group]).SerializeToString()


def _nanoseconds(seconds: float) -> int:
    return max(0, round(seconds * 1e9))


def _pairs(attributes: Mapping[str, Any]) -> list[KeyValue]:
    return [KeyValue(key=key, value=_value(value)) for key, value in attributes.items()]


def _value(value: object) -> AnyValue:
    match value:
        case bool():
            return AnyValue(bool_value=value)
        case int():
            return AnyValue(int_value=value)
        case float():
            return AnyValue(double_value=value)
        case list():
            return AnyValue(array_value=ArrayValue(values=map(_value, value)))
        case _:
            return AnyValue(string_value=str(value))
