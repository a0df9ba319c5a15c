"""The `Sandbox` interface, which tools and verifiers use to run commands and to read and write files."""

from dataclasses import dataclass
from typing import Protocol

from scaffoldbench.errors import TrialEnded

MAX_OUTPUT_BYTES = 1 << 20
MAX_FILE_BYTES = 16 << 20


class SandboxBroken(TrialEnded):
    """A command made the sandbox unusable. A fault of the engine is an `InfraError` instead."""

    def __init__(self, detail: str) -> None:
        super().__init__("sandbox_broken", detail)
        self.args = (detail,)  # unpickling passes these to `__init__`


@dataclass(frozen=True)
class Completed:
    """The result of a command."""

    exit_code: int
    output: bytes
    """Standard output and error, interleaved. Output over the limit is cut to its head and tail."""
    timed_out: bool = False
    omitted_bytes: int = 0
    omitted_lines: int = 0
    """The line breaks among the omitted bytes."""

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and not self.timed_out

    @property
    def text(self) -> str:
        return self.output.decode(errors="replace")


class Process(Protocol):
    """A long-running process in the sandbox, such as a language server, with its input and output."""

    def send(self, data: bytes) -> None: ...

    def receive(self, timeout: float) -> bytes:
        """The next bytes of its output, or `b""` once it has ended. Raises `TimeoutError`."""

    def close(self) -> None: ...


class Script(str):
    """A command of the harness's own. It runs in the C locale, and in a fork of the sandbox's shell.

    That saves starting bash and loading a locale in every program, which is most of a short command's time.
    """

    __slots__ = ()


class Sandbox(Protocol):
    """An isolated place to run commands, with a copy of the task's repository.

    Relative paths are relative to `workdir`. File methods raise the `OSError` that `open` would.
    """

    @property
    def workdir(self) -> str:
        """The repository's absolute path, as commands see it."""

    @property
    def tmpdir(self) -> str:
        """A private, writable folder outside the repository, as commands see it."""

    def run(self, command: str, *, timeout: float, max_output: int = MAX_OUTPUT_BYTES) -> Completed:
        """Run bash in `workdir`, in a fresh shell and process group, which a timeout kills. Never retried."""

    def read(self, path: str, *, limit: int = MAX_FILE_BYTES) -> bytes:
        """A regular file's exact bytes. A file larger than `limit` raises `OSError` with `errno.EFBIG`."""

    def write(self, path: str, data: bytes) -> None:
        """Replace a file's content and keep its mode, or create it and its folders."""

    def spawn(self, command: str) -> Process: ...

    def close(self) -> None:
        """Remove the sandbox. Safe to call twice, and from another thread: a `run` is then `Interrupted`."""
