"""The host's end of the one long-lived connection that carries all of a sandbox's commands."""

import secrets
import shlex
import time
from collections.abc import Callable
from functools import cache
from importlib import resources

from scaffoldbench.sandbox.backend import Stream
from scaffoldbench.sandbox.output import CappedOutput
from scaffoldbench.sandbox.protocol import Completed, SandboxBroken

GRACE_SECONDS = 60.0
"""How long the server may take over anything but running a command."""
POLL_SECONDS = 1.0
FLOOD_BYTES = 256 << 20
"""A command is killed once this much of its output has been thrown away."""
KILLED = 137

_FLOOD_NOTICE = b"\n[The command was killed: it printed too much.]\n"
_RESET_NOTICE = b"\n[The sandbox's shell was killed, or could start no process. Every process was ended.]\n"


class Unresponsive(Exception):
    """The connection is open, but the server does not answer."""


class Channel:
    """Not thread-safe. Methods raise `EOFError` once the connection has gone, and `Unresponsive`."""

    def __init__(self, stream: Stream, workdir: str) -> None:
        self._stream = stream
        self._token = secrets.token_hex(12).encode()
        self._pending = b""
        self._exports = b""
        settings = f"_token={self._token.decode()} _workdir={shlex.quote(workdir)}\n"
        self._send(settings.encode() + _server() + b"\0")
        self.greeting = CappedOutput(2000)
        """What was printed before the server came up: the reason, if it never does."""

    def wait_until_ready(self) -> None:
        self._expect(self.greeting.add)
        self.export(b"")

    def export(self, declarations: bytes) -> None:
        """Give every later command these variables, in the form that `export -p` prints."""
        self._exports = declarations
        self._request(b"export", declarations)

    def run(self, command: bytes, *, timeout: float, max_output: int) -> Completed:
        output = CappedOutput(max_output)
        self._begin(b"run", command)
        deadline = time.monotonic() + timeout
        while not (event := self._next(output.add, min(deadline, time.monotonic() + POLL_SECONDS))):
            if time.monotonic() >= deadline or output.omitted > FLOOD_BYTES:
                break
            self._request(b"poll")
        timed_out = not event and time.monotonic() >= deadline
        notice = b"" if event or timed_out else _FLOOD_NOTICE
        if not event:
            self._request(b"kill")
            event = self._expect(output.add)
        word, status = event
        if word == b"ready":
            self.export(self._exports)
            status, notice = KILLED, _RESET_NOTICE
        else:
            self._request(b"finish")
        return Completed(status, bytes(output) + notice, timed_out, output.omitted)

    def feed(self, command: bytes, data: bytes) -> Completed:
        """Run a command of our own that reads all of `data`, or fails."""
        output = CappedOutput(4096)
        self._begin(b"feed", b"%d %s" % (len(data), command))
        self._send(data)
        word, status = self._expect(output.add)
        if word == b"ready":
            self.export(self._exports)
            return Completed(KILLED, _RESET_NOTICE)
        return Completed(status, bytes(output))

    def _begin(self, verb: bytes, argument: bytes) -> None:
        self._request(verb, argument)
        for _ in range(8):
            word, _status = self._expect(lambda _: None)
            if word == b"start":
                return
            if word == b"broken":
                raise SandboxBroken("bash, cat or the repository's folder is gone from the sandbox")
            if word == b"ready":
                # A new server ignores all that precedes `export`, so the request cannot run twice.
                self.export(self._exports)
                self._request(verb, argument)
        raise SandboxBroken("the sandbox's shell is killed as soon as it starts")

    def _request(self, verb: bytes, argument: bytes = b"") -> None:
        self._send(b"%s %s\0%s\0" % (self._token, verb, argument))

    def _send(self, data: bytes) -> None:
        try:
            self._stream.send(data, GRACE_SECONDS)
        except TimeoutError as error:
            raise Unresponsive from error

    def _expect(self, sink: Callable[[bytes], None]) -> tuple[bytes, int]:
        if event := self._next(sink, time.monotonic() + GRACE_SECONDS):
            return event
        raise Unresponsive

    def _next(self, sink: Callable[[bytes], None], deadline: float) -> tuple[bytes, int] | None:
        """The server's next word and number, if it comes in time. The output before it goes to `sink`."""
        while True:
            output, token, rest = self._pending.partition(self._token)
            if token and b"\n" in rest:
                line, _, self._pending = rest.partition(b"\n")
                sink(output)
                word, number = line.split()
                return word, int(number)
            whole = len(output) if token else max(0, len(output) - len(self._token))
            sink(output[:whole])
            self._pending = self._pending[whole:]
            if (seconds := deadline - time.monotonic()) <= 0:
                return None
            try:
                self._pending += self._stream.receive(seconds)
            except TimeoutError:
                return None
            except EOFError:
                sink(self._pending)
                raise


@cache
def _server() -> bytes:
    return resources.files(__package__).joinpath("server.sh").read_bytes()
