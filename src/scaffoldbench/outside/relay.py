"""The harness's end of the connection to `relay_server.py`, which runs an outside agent in its sandbox."""

import json
import shlex
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from scaffoldbench.gateway.http import HttpRequest
from scaffoldbench.outside import relay_server
from scaffoldbench.outside.relay_server import (
    DATA,
    EXITED,
    FRAME,
    LAST_DATA,
    MAX_BODY_BYTES,
    MAX_OPEN_REQUESTS,
    REQUEST,
    START,
    STARTED,
    STOP,
)
from scaffoldbench.sandbox.protocol import Sandbox

_MAX_FRAME_BYTES = MAX_BODY_BYTES + (8 << 20)


class RelayLost(Exception):
    """The relay has ended, or has sent what it never would."""


@dataclass(frozen=True)
class Exited:
    """The agent's process has ended."""

    status: int


class Relay:
    """Starts a command in a sandbox, and receives its requests. They may be answered from any thread."""

    def __init__(self, sandbox: Sandbox, folder: str, command: str, env: Mapping[str, str], log: str) -> None:
        self.agent_pid: int | None = None
        self._received = bytearray()
        self._open: set[int] = set()
        self._sending = threading.Lock()
        self._cannot_send = False
        script = f"{folder}/relay.py"
        sandbox.write(script, Path(relay_server.__file__).read_bytes())
        # The agent is the relay's child, because each process of a bubblewrap sandbox has its own network.
        self._process = sandbox.spawn(f'exec "$AGENT_PYTHON" -I -S {shlex.quote(script)}')
        self._send(START, 0, json.dumps({"command": command, "env": dict(env), "log": log}).encode())

    def receive(self, timeout: float) -> HttpRequest | Exited | None:
        """The next thing that the agent did, or `None` if there is nothing yet."""
        if not (frame := self._take_frame()):
            try:
                data = self._process.receive(timeout)
            except TimeoutError:
                if self._cannot_send:
                    raise RelayLost from None
                return None
            if not data:
                raise RelayLost
            self._received += data
            frame = self._take_frame()
        if frame is None:
            return None
        kind, number, data = frame
        if kind == STARTED and self.agent_pid is None:
            self.agent_pid = number
            return None
        return Exited(number) if kind == EXITED else self._request(kind, number, data)

    def stop_agent(self) -> None:
        """Kill it, with its commands. `receive` then gives `Exited`."""
        self._send(STOP, 0)

    def close(self) -> None:
        self._process.close()

    def _take_frame(self) -> tuple[bytes, int, bytes] | None:
        if len(self._received) < FRAME.size:
            return None
        kind, number, size = FRAME.unpack_from(self._received)
        if size > _MAX_FRAME_BYTES:
            raise RelayLost
        if len(self._received) < (end := FRAME.size + size):
            return None
        data = bytes(self._received[FRAME.size : end])
        del self._received[:end]
        return kind, number, data

    def _request(self, kind: bytes, number: int, data: bytes) -> HttpRequest:
        # The agent can write to the relay's output, so nothing that comes from there is taken on trust.
        if kind != REQUEST or number in self._open or len(self._open) >= MAX_OPEN_REQUESTS:
            raise RelayLost
        head, _, body = data.partition(b"\n")
        try:
            method, path, given = json.loads(head)
            headers = {name.lower(): str(value) for name, value in given.items()}
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise RelayLost from error

        def write(data: bytes, last: bool) -> None:
            if last:
                self._open.discard(number)
            self._send(LAST_DATA if last else DATA, number, data)

        self._open.add(number)
        return HttpRequest(str(method), str(path), headers, body, write)

    def _send(self, kind: bytes, number: int, data: bytes = b"") -> None:
        with self._sending:
            try:
                if not self._cannot_send:
                    self._process.send(FRAME.pack(kind, number, len(data)) + data)
            except OSError:
                self._cannot_send = True
