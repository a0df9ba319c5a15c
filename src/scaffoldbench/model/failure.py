"""Classifies failed model calls, and removes secrets from their error messages."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

from scaffoldbench.record.usage import Bill

FailureKind = Literal["rate_limit", "outage", "unreachable", "overflow", "rejected", "fatal", "cancelled"]

_MAX_MESSAGE_CHARS = 600
_SECRET_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$")
_SECRET_SHAPE = re.compile(r"\bsk-[\w*-]{8,}|(?<=://)[^/\s@]+(?=@)|(?<=Bearer )[^\s'\"]+")
# Not llama.cpp's "Context size has been exceeded": other requests can fill the cache that its slots share.
_OVERFLOW = re.compile(
    r"prompt is too long|context_length_exceeded|maximum context length|exceed_context_size"
    r"|exceeds? (the )?(available )?context (size|window|limit)"
    r"|longer than the maximum model length|request_too_large",
    re.IGNORECASE,
)
_OUT_OF_MONEY = re.compile(
    r"spend[ _]limit|usage limits|credit balance|insufficient_quota|billing_|contract_", re.IGNORECASE
)
_FATAL_HINTS = {
    401: "Check the API key",
    402: "Check the account's billing",
    403: "Check what the API key may use",
    404: "Check the model's name and the base URL",
}


class CallFailed(Exception):
    """A model call failed. The ledger records `bill`, then retries or not according to `kind`."""

    status: int | None = None

    def __init__(
        self, kind: FailureKind, message: str, bill: Bill | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(safe_message(message))
        self.kind = kind
        self.bill = bill or Bill(cost_usd=0.0)
        self.retry_after = retry_after

    def __reduce__(self) -> tuple[object, ...]:
        return CallFailed, (self.kind, str(self), self.bill, self.retry_after), {"status": self.status}


def classify_error(status: int, detail: str, headers: Mapping[str, str]) -> CallFailed:
    """Classify a server's error. An error inside a stream has status 200, so only `detail` identifies it."""
    failure = _classified(status, detail, headers)
    failure.status = status
    return failure


def _classified(status: int, detail: str, headers: Mapping[str, str]) -> CallFailed:
    message = f"HTTP {status}: {detail}" if status != 200 else f"The stream failed: {detail}"
    if status in _FATAL_HINTS or _OUT_OF_MONEY.search(detail):
        hint = _FATAL_HINTS.get(status, "Raise the account's limit")
        return CallFailed("fatal", f"{hint}, then resume the run. {message}")
    kind: FailureKind = "rejected"
    if status == 429 or "rate_limit" in detail:
        kind = "rate_limit"
    elif _OVERFLOW.search(detail):
        kind = "overflow"
    elif status in (200, 408, 409) or status >= 500 or headers.get("x-should-retry") == "true":
        kind = "outage"
    return CallFailed(kind, message, retry_after=None if status == 200 else _retry_after(headers))


def blamed_on_request(failure: CallFailed, model_works: bool) -> CallFailed:
    """For an outside agent's request. Errors can quote it, and it must not stop or slow the whole run."""
    affects_run = failure.kind == "rate_limit" or (failure.kind == "fatal" and model_works)
    if affects_run and failure.status in (400, 403, 404, 422):
        return CallFailed("rejected", str(failure), failure.bill)
    return failure


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with suppress(KeyError, ValueError):
            if (seconds := float(headers[name]) * unit) > 0:
                return seconds
    return None


def safe_message(text: str) -> str:
    """`text` as one short printable line with secrets hidden, since some servers echo keys in errors."""
    for name, value in os.environ.items():
        if _SECRET_VARIABLE.search(name) and len(secret := value.strip()) >= 8:
            text = text.replace(secret, "[hidden]")
    line = " ".join(_SECRET_SHAPE.sub("[hidden]", text).split())[:_MAX_MESSAGE_CHARS]
    return "".join(character if character.isprintable() else "?" for character in line)
