"""The host's end of the connection that carries all of a sandbox's commands. server.sh is the other end."""

import contextlib
import re
import secrets
import shlex
from collections.abc import Callable
from functools import cache
from importlib import resources

from scaffoldbench import clock
from scaffoldbench.sandbox.backend import Stream
from scaffoldbench.sandbox.capped_output import CappedOutput
from scaffoldbench.sandbox.protocol import Completed, SandboxBroken

GRACE_SECONDS = 60.0
"""How long the server may take over anything but running a command."""
POLL_SECONDS = 1.0
FLOOD_BYTES = 256 << 20
"""A command is killed once this much of its output has been discarded."""
KILLED = 137

Sink = Callable[[bytes], None]

_LONGEST_LINE = 64
_FLOOD_NOTICE = b"\n[The command was killed: it printed too much.]\n"
_RESET_NOTICE = b"\n[The sandbox's shell was killed, or could start no process. Every process was ended.]\n"


class Unresponsive(Exception):
    """The connection is open, but the server does not answer."""


class Channel:
    """Sends commands to the server in a sandbox, and reads their output. Not thread-safe.

    Methods raise `EOFError` if the connection has closed, and `Unresponsive` if the server does not answer.
    """

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._token = secrets.token_hex(12).encode()
        self._status_line = re.compile(self._token + rb" ([a-z]+) (\d+)\n")
        self._pending = b""
        self._exports = b""

    def open(self, workdir: str, startup_output: Sink) -> None:
        """Start the server. `greeting` receives any earlier output, which explains a failure to start."""
        settings = f"_token={self._token.decode()} _workdir={shlex.quote(workdir)}\n"
        with contextlib.suppress(EOFError):
            self._send(settings.encode() + _server() + b"\0")
        self._expect(startup_output)
        self._resume()

    def export(self, declarations: bytes) -> None:
        """Give every later command these variables, in the form that `export -p` prints."""
        self._exports = declarations
        self._request(b"export", declarations)

    def run(self, command: bytes, *, timeout: float, max_output: int, is_own: bool = False) -> Completed:
        if not self._begin(b"script" if is_own else b"run", command):
            return Completed(KILLED, _RESET_NOTICE)
        output = CappedOutput(max_output)
        deadline = clock.now() + timeout
        while not (event := self._next(output.add, min(deadline, clock.now() + POLL_SECONDS))):
            if clock.now() >= deadline or output.omitted > FLOOD_BYTES:
                break
            self._request(b"poll")
        killed = event is None
        is_late = clock.now() >= deadline
        if killed:
            self._request(b"kill")
        word, status = event or self._expect(output.add)
        # If the command finished before the kill reached it, keep its own exit status.
        cut_short = killed and (word == b"ready" or status == KILLED)
        timed_out = cut_short and is_late
        notice = _FLOOD_NOTICE if cut_short and not is_late else b""
        if word == b"ready":
            self._resume()
            status, notice = KILLED, _RESET_NOTICE
        elif word == b"left" or killed:
            self._request(b"finish")
        return Completed(status, bytes(output) + notice, timed_out, output.omitted, output.omitted_lines)

    def feed(self, command: bytes, data: bytes) -> Completed:
        """Run an internal command with `data` as its input. It must read all of `data`, or fail."""
        if self._begin(b"feed", b"%d %s" % (len(data), command)):
            output = CappedOutput(4096)
            self._send(data)
            word, status = self._expect(output.add)
            if word != b"ready":
                return Completed(status, bytes(output))
            self._resume()
        return Completed(KILLED, _RESET_NOTICE)

    def _begin(self, verb: bytes, argument: bytes) -> bool:
        """Send a request. `False` if the server died after reading it: it may have run, so is not resent."""
        self._request(verb, argument)
        deadline = clock.now() + GRACE_SECONDS
        while clock.now() < deadline:
            match self._next(_ignore, clock.now() + POLL_SECONDS):
                case (b"start", _):
                    return True
                case (b"broken", _):
                    raise SandboxBroken("bash, cat or the repository's folder is gone from the sandbox")
                case (b"ready", _):
                    if not self._resume():
                        return False
                    self._request(verb, argument)
                case None if verb != b"feed":  # after `feed`, the server would read a poll as data
                    self._request(b"poll")
        raise Unresponsive

    def _resume(self) -> bool:
        """Set up a newly started server. `True` if it skipped a request that the last one never read."""
        self.export(self._exports)
        word, skipped = self._expect(_ignore)
        if word != b"resumed":
            raise SandboxBroken("the sandbox's shell is killed as soon as it starts")
        return bool(skipped)

    def _request(self, verb: bytes, argument: bytes = b"") -> None:
        self._send(b"%s %s\0%s\0" % (self._token, verb, argument))

    def _send(self, data: bytes) -> None:
        try:
            self._stream.send(data, GRACE_SECONDS)
        except TimeoutError as error:
            raise Unresponsive from error

    def _expect(self, sink: Sink) -> tuple[bytes, int]:
        if event := self._next(sink, clock.now() + GRACE_SECONDS):
            return event
        raise Unresponsive

    def _next(self, sink: Sink, deadline: float) -> tuple[bytes, int] | None:
        """The server's next status word and number, or `None` at `deadline`. Other output goes to `sink`."""
        while not (found := self._status_line.search(self._pending)):
            sink(self._pending[:-_LONGEST_LINE])
            self._pending = self._pending[-_LONGEST_LINE:]
            if (seconds := deadline - clock.now()) <= 0:
                return None
            try:
                self._pending += self._stream.receive(seconds)
            except TimeoutError:
                continue  # a suspension ends the wait, and does not bring the deadline nearer
            except EOFError:
                sink(self._pending)
                raise
        sink(self._pending[: found.start()])
        self._pending = self._pending[found.end() :]
        return found[1], int(found[2])


def _ignore(_: bytes) -> None:
    pass


@cache
def _server() -> bytes:
    return resources.files(__package__).joinpath("server.sh").read_bytes()
