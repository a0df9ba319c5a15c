"""Runs inside a sandbox: starts an outside agent, and carries its HTTP requests to the harness.

It uses only the standard library. Standard input and output carry frames, each a kind, a number and a
length, followed by that many bytes. `relay.py` is the other end.
"""

import contextlib
import itertools
import json
import os
import queue
import signal
import struct
import subprocess
import sys
import threading
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer

FRAME = struct.Struct(">cII")
START, DATA, LAST_DATA, STOP = b"s", b"d", b"l", b"x"  # from the harness
STARTED, REQUEST, EXITED = b"S", b"R", b"E"  # to the harness
MAX_BODY_BYTES = 32 << 20
MAX_OPEN_REQUESTS = 16

_MAX_HEADERS = 100
_MAX_LINE_BYTES = 1 << 14
_writing = threading.Lock()
_slots = threading.Semaphore(MAX_OPEN_REQUESTS)
_numbers = itertools.count()
_responses: "dict[int, queue.SimpleQueue[tuple[bytes, bytes]]]" = {}


class _Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256


class _Handler(StreamRequestHandler):
    """Reads just enough HTTP to find where each request ends, which is quicker than `http.server`."""

    disable_nagle_algorithm = True

    def handle(self) -> None:
        while line := self._line():
            method, path, version = line.split()
            fields = (field.partition(":") for field in iter(self._line, ""))
            headers = {
                name.lower(): value.strip() for name, _, value in itertools.islice(fields, _MAX_HEADERS)
            }
            if headers.get("expect") == "100-continue":
                self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            if (body := self._body(headers)) is None:
                self.wfile.write(b"HTTP/1.1 413 Content Too Large\r\ncontent-length: 0\r\n\r\n")
                return
            if not self._forward(json.dumps([method, path, headers]).encode() + b"\n" + body):
                return
            if (method, version) != ("POST", "HTTP/1.1") or headers.get("connection", "").lower() == "close":
                return

    def _forward(self, request: bytes) -> bool:
        """Returns whether the response is whole. The harness breaks one off with an empty last frame."""
        number, kind = next(_numbers), DATA
        response = _responses[number] = queue.SimpleQueue()
        _slots.acquire()
        _send(REQUEST, number, request)
        while kind != LAST_DATA:
            kind, data = response.get()
            self.wfile.write(data)  # a client that stops reading blocks only this thread
        return bool(data)

    def _line(self) -> str:
        return self.rfile.readline(_MAX_LINE_BYTES).decode("latin-1").strip()

    def _body(self, headers: "dict[str, str]") -> "bytes | None":
        if "chunked" not in headers.get("transfer-encoding", ""):
            size = int(headers.get("content-length", 0))
            return self.rfile.read(size) if 0 <= size <= MAX_BODY_BYTES else None
        body = bytearray()
        while size := int(self._line().partition(";")[0], 16):
            if not 0 < size <= MAX_BODY_BYTES - len(body):
                return None
            body += self.rfile.read(size + 2)[:-2]
        self._line()
        return bytes(body)


def _send(kind: bytes, number: int, data: bytes = b"") -> None:
    with _writing:
        sys.stdout.buffer.write(FRAME.pack(kind, number, len(data)) + data)
        sys.stdout.buffer.flush()


def _receive() -> "tuple[bytes, int, bytes]":
    header = sys.stdin.buffer.read(FRAME.size)
    kind, number, size = FRAME.unpack(header) if len(header) == FRAME.size else (STOP, 0, 0)
    return kind, number, sys.stdin.buffer.read(size)


def _start_agent(command: str, env: "dict[str, str]", log: str, url: str) -> "subprocess.Popen[bytes]":
    # Python may have added LC_CTYPE to its own environment, which the agent's commands must not inherit.
    inherited = Path("/proc/self/environ")
    added = inherited.exists() and b"\0LC_CTYPE=" not in b"\0" + inherited.read_bytes()
    env = {name: value for name, value in os.environ.items() if not (added and name == "LC_CTYPE")} | env
    env |= {"ANTHROPIC_BASE_URL": url, "OPENAI_BASE_URL": f"{url}/v1"}
    if any(name.lower().endswith("_proxy") for name in env):
        env["no_proxy"] = env["NO_PROXY"] = f"127.0.0.1,{env.get('no_proxy') or env.get('NO_PROXY', '')}"
    with Path(log).open("wb") as output:
        return subprocess.Popen(
            ["bash", "--norc", "-c", command, "agent"],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=env,
            start_new_session=True,
        )


def _kill_tree(root: int) -> None:
    """Its process group, and the descendants that left it, as the commands of most agents do."""
    with contextlib.suppress(OSError):
        os.killpg(root, signal.SIGSTOP)
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            parents[int(stat.parent.name)] = int(stat.read_bytes().rpartition(b")")[2].split()[1])
    tree = [root]
    for pid in tree:
        tree += [child for child, parent in parents.items() if parent == pid]
    for pid in reversed(tree):  # the agent last, since this process exits when the agent does
        for kill in (os.killpg, os.kill):
            with contextlib.suppress(OSError):
                kill(pid, signal.SIGKILL)


def main() -> None:
    # Models run `pkill -f python`. Unlike SIG_IGN, a handler is not inherited by the agent.
    signal.signal(signal.SIGTERM, lambda *_: None)
    server = _Server(("127.0.0.1", 0), _Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    agent = _start_agent(
        **json.loads(_receive()[2]), url=f"http://127.0.0.1:{server.socket.getsockname()[1]}"
    )
    _send(STARTED, agent.pid)

    def report_exit() -> None:
        status = agent.wait()
        _send(EXITED, status if status >= 0 else 128 - status)
        os._exit(0)  # what the agent left running stays, since a verifier may look for it

    threading.Thread(target=report_exit).start()
    while (frame := _receive())[0] != STOP:
        kind, number, data = frame
        _responses[number].put((kind, data))
        if kind == LAST_DATA:
            del _responses[number]
            _slots.release()
    _kill_tree(agent.pid)
    threading.Event().wait()


if __name__ == "__main__":
    main()
