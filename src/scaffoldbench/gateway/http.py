"""An agent's HTTP request, and writing the response to it."""

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from http import HTTPStatus

KEEP_ALIVE_SECONDS = 4.0
"""Under the shortest default timeout of the usual HTTP clients, which is 5 seconds."""

JSON = "application/json"
EVENT_STREAM = "text/event-stream"


@dataclass(frozen=True)
class HttpRequest:
    """A whole request. The names of its headers are in lower case."""

    method: str
    path: str
    headers: Mapping[str, str]
    body: bytes
    write: Callable[[bytes, bool], None]
    """Sends bytes to the client, and says whether they end the response. To end with none breaks it off."""


class Response:
    """The response to one request. While the model is awaited, filler keeps the client from timing out."""

    def __init__(self, request: HttpRequest) -> None:
        self._write = request.write
        self._filler = JSON, b" "
        self._last_sent = time.monotonic()
        self._has_begun = False
        self._is_over = False
        self._lock = threading.Lock()

    def expect_stream(self, ping: bytes) -> None:
        self._filler = EVENT_STREAM, ping

    def keep_alive(self) -> None:
        with self._lock:
            if not self._is_over and time.monotonic() - self._last_sent >= KEEP_ALIVE_SECONDS:
                content_type, filler = self._filler
                head = b"" if self._has_begun else _head(200, content_type, "transfer-encoding: chunked")
                self._has_begun, self._last_sent = True, time.monotonic()
                self._write(head + _chunk(filler), False)

    def stop_filler(self) -> bool:
        """Returns whether any was sent, in which case the status is 200 for good."""
        with self._lock:
            self._is_over = True
            return self._has_begun

    def finish(self, status: int, content_type: str, body: bytes) -> None:
        if self.stop_filler():
            self._write(_chunk(body) + _chunk(b""), True)
        else:
            self._write(_head(status, content_type, f"content-length: {len(body)}") + body, True)

    def break_off(self) -> None:
        """Close the connection with the response unfinished."""
        self.stop_filler()
        self._write(b"", True)


def _head(status: int, content_type: str, length: str) -> bytes:
    lines = (f"HTTP/1.1 {status} {HTTPStatus(status).phrase}", f"content-type: {content_type}", length, "")
    return "".join(f"{line}\r\n" for line in lines).encode()


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data)
