"""What differs between kinds of sandbox: where bash runs, and how its files are kept."""

import contextlib
import socket
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

# The script arrives on standard input: in the arguments, `ps` would show it and `pkill -f` would match it.
SHELL = ("bash", "--norc", "-c", 'IFS= read -r -d "" _script && eval "$_script"')
TMPDIR = "/var/tmp/scaffoldbench"

Progress = Callable[[str], None]


@dataclass(frozen=True)
class Launch:
    image: str
    workdir: str
    env: dict[str, str]
    network: Literal["off", "on", "host"]
    """`host` is for builds, which must reach whatever index or proxy this machine does."""
    background: bool = False


class Stream:
    """The standard input and output of a `SHELL`. Raises `TimeoutError`, and `EOFError` once it is closed."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def send(self, data: bytes, timeout: float) -> None:
        try:
            self._connection.settimeout(timeout)
            for start in range(0, len(data), 1 << 20):
                self._connection.sendall(data[start : start + (1 << 20)])
        except TimeoutError:
            raise
        except OSError as error:
            raise EOFError from error

    def receive(self, timeout: float) -> bytes:
        try:
            self._connection.settimeout(max(timeout, 1e-3))
            data = self._connection.recv(1 << 18)
        except TimeoutError:
            raise
        except OSError as error:
            raise EOFError from error
        if not data:
            raise EOFError
        return data

    def hang_up(self) -> None:
        """End the connection, waking any thread that waits on it."""
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.hang_up()
        self._connection.close()


class Box(Protocol):
    """A container or a folder, with a `SHELL` in it that ends when `stream` closes."""

    workdir: str
    tmpdir: str
    stream: Stream

    def connect(self) -> Stream:
        """Start another `SHELL`."""

    def is_to_blame(self, *, ended: bool) -> bool:
        """Whether what ran inside, and not the engine or its operator, ended or silenced the shell."""

    def bytes_written(self) -> int: ...

    def save(self, key: str, *, packages: bool = False) -> str:
        """Keep its files in the cache, as an image. With `packages`, what pip installed is to be shared."""

    def snapshot(self) -> str:
        """Keep its files as an image, until that is discarded or the run ends."""

    def remove(self) -> None: ...


class Backend(Protocol):
    kind: Literal["docker", "local"]
    isolated: bool
    description: str

    def base(self) -> str:
        """The image for tasks that name none: Python, pip and git."""

    def pull(self, name: str) -> str: ...

    def build(self, dockerfile: Path, key: str) -> str: ...

    def release(self, layers: list[str], *, keep: set[str]) -> None:
        """The run has finished with these images, each built on the one before, but for those in `keep`."""

    def find(self, key: str) -> str | None:
        """The image saved under `key`."""

    def has(self, image: str) -> bool:
        """Whether the image is still there. Anyone can prune it while a run goes on."""

    def start(self, launch: Launch) -> Box: ...

    def discard(self, snapshot: str) -> None: ...

    def free_bytes(self) -> int | None:
        """Free space where sandboxes write, if it can be seen from here."""

    def cancel(self) -> None:
        """Stop the pulls and builds that are under way."""

    def close(self) -> None: ...
