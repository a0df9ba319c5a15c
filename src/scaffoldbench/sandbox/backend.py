"""The interface that each kind of sandbox implements: Docker containers and local folders."""

import contextlib
import socket
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from scaffoldbench.sandbox.project import Project

# The script arrives on standard input: in the arguments, `ps` would show it and `pkill -f` would match it.
SHELL = ("bash", "--norc", "-c", 'IFS= read -r -d "" _script && eval "$_script"')
TMPDIR = "/var/tmp/scaffoldbench"

ProgressCallback = Callable[[str], None]


@dataclass(frozen=True)
class Mount:
    """A volume in a sandbox. All the sandboxes that have it share its files."""

    source: str
    """A Docker volume's name, or a folder of this machine."""
    path: str
    """As commands see it."""
    writable: bool = False


@dataclass(frozen=True)
class BuildOptions:
    """What a Compose file can say about building an image."""

    file: str = ""
    """The Dockerfile's path in the folder that is built, if it is not at the top."""
    args: tuple[tuple[str, str], ...] = ()
    target: str = ""


@dataclass(frozen=True)
class LaunchOptions:
    """What to start a sandbox with."""

    image: str
    workdir: str
    env: dict[str, str]
    network: Literal["off", "on", "host"]
    """`host` is for builds, which need the same package index and proxy as this machine."""
    background: bool = False
    mounts: tuple[Mount, ...] = ()
    limited: bool = True
    """Whether the runner's limits apply, and a container's privileges are reduced."""
    capabilities: tuple[str, ...] = ()
    project: Project | None = None
    """For a task that configures its own containers. They have Docker's usual privileges."""


class Stream:
    """A socket to a `SHELL`'s standard input and output. Raises `TimeoutError`, or `EOFError` if closed."""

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

    def shut_down(self) -> None:
        """Shut the connection down, which wakes any thread that is waiting on it."""
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.shut_down()
        self._connection.close()


class Instance(Protocol):
    """One running container or local folder. Its `SHELL` exits when `stream` closes."""

    workdir: str
    tmpdir: str
    stream: Stream

    def connect(self) -> Stream:
        """Start another `SHELL`."""

    def interact(self, script: str) -> int:
        """Run a bash script on this process's terminal or pipes, and return its exit status."""

    def failed_from_inside(self, *, ended: bool) -> bool:
        """Whether a command in the sandbox, not the engine or its operator, killed or hung the shell."""

    def bytes_written(self) -> int: ...

    def save(self, key: str, *, packages: bool = False) -> str:
        """Save its files as a cached image. With `packages`, sandboxes share what pip installed."""

    def snapshot(self) -> str:
        """Save its files as a temporary image, which lasts until it is discarded or the run ends."""

    def remove(self) -> None: ...


class Backend(Protocol):
    """Provides images, and starts sandboxes from them."""

    kind: Literal["docker", "local"]
    isolated: bool
    description: str

    def base(self) -> str:
        """The image for tasks that name none: Python, pip and git."""

    def pull(self, name: str) -> str: ...

    def build(self, dockerfile: Path, key: str, options: BuildOptions) -> str: ...

    def release(self, layers: list[str], *, keep: set[str]) -> None:
        """Allow these images, each built on the one before, to be removed, except those in `keep`."""

    def find(self, key: str) -> str | None:
        """The image saved under `key`."""

    def has(self, image: str) -> bool:
        """Whether the image still exists. It may be pruned during a run."""

    def volume(self, key: str, path: str, *, temporary: bool) -> Mount:
        """The volume named `key`, which is empty at first. A `temporary` one lasts until the run ends."""

    def start(self, launch: LaunchOptions) -> Instance: ...

    def discard(self, snapshot: str) -> None: ...

    def free_bytes(self) -> int | None:
        """Free space on the disk that sandboxes write to, or `None` if it cannot be measured from here."""

    def cancel(self) -> None:
        """Stop the pulls and builds that are under way."""

    def close(self) -> None: ...
