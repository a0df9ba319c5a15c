"""JSON-RPC as the Language Server Protocol frames it, over a process in a sandbox."""

import json
import re
from typing import Any

from scaffoldbench import clock
from scaffoldbench.sandbox.protocol import Process

_HEADER = re.compile(rb"Content-Length: *(\d+)\r\n(?:[^\r\n]+\r\n)*\r\n", re.IGNORECASE)
_MAX_MESSAGE_BYTES = 64 << 20


class ServerError(Exception):
    """The language server exited, timed out, sent an invalid message or returned an error."""


class JsonRpcClient:
    """A blocking JSON-RPC client. It answers the server's own requests with null."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._received = bytearray()
        self._last_id = 0

    def notify(self, method: str, params: dict[str, Any]) -> None:
        self._send(method=method, params=params)

    def request(self, method: str, params: dict[str, Any], timeout: float) -> Any:
        deadline = clock.now() + timeout
        self._last_id += 1
        self._send(id=self._last_id, method=method, params=params)
        while True:
            match self._receive(deadline):
                case {"method": "workspace/configuration", "id": asked, "params": {"items": list(items)}}:
                    self._send(id=asked, result=[None] * len(items))
                case {"method": _, "id": asked}:
                    self._send(id=asked, result=None)
                case {"id": self._last_id, "error": {"message": message}}:
                    raise ServerError(f"it answered: {message}")
                case {"id": self._last_id} as reply:
                    return reply.get("result")

    def close(self) -> None:
        self._process.close()

    def _send(self, **message: Any) -> None:
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        try:
            self._process.send(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        except OSError as error:
            raise ServerError("it has ended") from error

    def _receive(self, deadline: float) -> Any:
        while not (header := _HEADER.search(self._received)) or (
            len(self._received) < (end := header.end() + int(header[1]))
        ):
            self._read_more(deadline)
        body = self._received[header.end() : end]
        del self._received[:end]
        try:
            return json.loads(body)
        except (ValueError, RecursionError) as error:
            raise ServerError("its answer was not JSON") from error

    def _read_more(self, deadline: float) -> None:
        if (seconds := deadline - clock.now()) <= 0:
            raise ServerError("it did not answer in time")
        try:
            data = self._process.receive(seconds)
        except TimeoutError:
            return
        if not data:
            raise ServerError("it has ended")
        self._received += data
        if len(self._received) > _MAX_MESSAGE_BYTES:
            raise ServerError("its answer was too long")
