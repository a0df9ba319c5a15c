"""Why an attempt at a call gave no reply, in words that are safe to store."""

import os
import re
from typing import Literal

from scaffoldbench.record.usage import Bill

FailureKind = Literal["rate_limit", "outage", "unreachable", "overflow", "rejected", "fatal", "cancelled"]

_MAX_MESSAGE_CHARS = 600
_SECRET_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$")
_SECRET_SHAPE = re.compile(r"\bsk-[\w*-]{8,}|(?<=://)[^/\s@]+(?=@)|(?<=Bearer )[^\s'\"]+")


class CallFailed(Exception):
    """What a client raises. The ledger books `bill`, then retries or gives up according to `kind`."""

    def __init__(
        self, kind: FailureKind, message: str, *, bill: Bill | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(safe_message(message))
        self.kind = kind
        self.bill = bill or Bill(cost_usd=0.0)
        self.retry_after = retry_after


def safe_message(text: str) -> str:
    """One short printable line with no key in it. Servers and proxies do echo keys in their errors."""
    for name, value in os.environ.items():
        if _SECRET_VARIABLE.search(name) and len(secret := value.strip()) >= 8:
            text = text.replace(secret, "[hidden]")
    line = " ".join(_SECRET_SHAPE.sub("[hidden]", text).split())[:_MAX_MESSAGE_CHARS]
    return "".join(character if character.isprintable() else "?" for character in line)
