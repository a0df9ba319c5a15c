"""The implementation of `Sandbox` for both backends."""

import errno
import math
import os
import posixpath
import shlex
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from scaffoldbench.errors import InfraError, Interrupted
from scaffoldbench.sandbox.backend import Instance, Stream
from scaffoldbench.sandbox.capped_output import CappedOutput
from scaffoldbench.sandbox.channel import GRACE_SECONDS, Channel, Unresponsive
from scaffoldbench.sandbox.full_disk import reports_full_disk, require_space
from scaffoldbench.sandbox.open_files import OUT_OF_FILES, is_out_of_files
from scaffoldbench.sandbox.protocol import MAX_FILE_BYTES, MAX_OUTPUT_BYTES, Completed, SandboxBroken, Script

MAX_ARGUMENT_BYTES = 32 << 10
"""Longer commands are sent as files: the kernel limits an argument's size, and bash reads requests slowly."""
SETUP_SECONDS = 300

_EMULATION_HINT = ". The image is for another processor: turn on emulation (QEMU or Rosetta) in the engine."
_REGULAR_ONLY = (
    'if [[ -d $path ]]; then echo "Is a directory"; exit 1;'
    ' elif [[ -e $path && ! -f $path ]]; then echo "Invalid argument"; exit 1; fi'
)


class ShellSandbox:
    """Runs commands, and reads and writes files, through a `Channel` to a backend's `Instance`."""

    def __init__(
        self,
        instance: Instance,
        on_close: Callable[["ShellSandbox"], None],
        free_bytes: Callable[[], int | None],
    ) -> None:
        self.instance = instance
        self._free_bytes = free_bytes
        self._on_close = on_close
        self._channel = Channel(instance.stream)
        self._exports = b""
        self._streams = [instance.stream]
        self._channel_lock = threading.RLock()
        self._closing = threading.Lock()
        self._failure: Exception | None = None

    def open(self, activate: str) -> None:
        """Start the server and activate the environment. Any failure here is an `InfraError`."""
        startup_output = CappedOutput(2000)
        try:
            with self._exchange():
                try:
                    self._channel.open(self.workdir, startup_output.add)
                except EOFError:
                    if reason := bytes(startup_output).decode(errors="replace").strip():
                        hint = _EMULATION_HINT if "exec format error" in reason else ""
                        raise InfraError(f"The sandbox did not start: {reason}{hint}") from None
                    raise
            made = self.run(Script(f"exec mkdir -p {shlex.quote(self.tmpdir)}"), timeout=SETUP_SECONDS)
            if not made.ok:
                raise SandboxBroken(made.text.strip())
            if activate:
                self._activate(activate)
        except SandboxBroken as error:
            raise InfraError(f"The sandbox did not start: {error}. It needs bash and coreutils.") from error

    @property
    def workdir(self) -> str:
        return self.instance.workdir

    @property
    def tmpdir(self) -> str:
        return self.instance.tmpdir

    def run(self, command: str, *, timeout: float, max_output: int = MAX_OUTPUT_BYTES) -> Completed:
        script = _encode(command)
        if b"\0" in script:
            return Completed(2, b"bash: a command cannot contain a NUL byte\n")
        if len(script) > MAX_ARGUMENT_BYTES:
            path = f"{self.tmpdir}/command-{uuid.uuid4().hex}"
            try:
                self.write(path, script)
            except OSError as error:
                return Completed(2, f"bash: the command cannot be stored: {error.strerror}\n".encode())
            script = _encode('eval "$(cat {0}; rm -f {0})"'.format(shlex.quote(path)))
        with self._exchange():
            is_own = isinstance(command, Script)
            done = self._channel.run(script, timeout=timeout, max_output=max_output, is_own=is_own)
            return self._checked(done)

    def read(self, path: str, *, limit: int = MAX_FILE_BYTES) -> bytes:
        script = Script(f'{_check_path(path)}; exec head -c {limit + 1} <"$path"')
        result = self.run(script, timeout=SETUP_SECONDS, max_output=limit + 4096)
        if not result.ok:
            raise _os_error(result, path)
        if len(result.output) > limit:
            raise OSError(errno.EFBIG, os.strerror(errno.EFBIG), path)
        return result.output

    def write(self, path: str, data: bytes) -> None:
        folder = shlex.quote(posixpath.dirname(path) or ".")
        script = (
            f"{_check_path(path)}; export LC_ALL=C; trap '' XFSZ;"
            f' [[ -e {folder} ]] || mkdir -p -- {folder} || exit; exec cat >"$path"'
        )
        with self._exchange():
            result = self._checked(self._channel.feed(_encode(script), data))
        if not result.ok:
            raise _os_error(result, path)

    def spawn(self, command: str) -> "ShellProcess":
        with self._exchange():
            try:
                stream = self.instance.connect()
            except OSError as error:
                if is_out_of_files(error):  # or a tool would report it to the model, as the sandbox's answer
                    raise InfraError(OUT_OF_FILES) from error
                raise
            self._streams.append(stream)
        start = f"cd {shlex.quote(self.workdir)} && exec bash --norc -c {shlex.quote(command)}"
        process = ShellProcess(stream)
        process.send(b"exec 2>/dev/null; unset BASH_ENV\n%s\n%s\0" % (self._exports, _encode(start)))
        return process

    def interact(self) -> int:
        """Give the user a shell with the environment that commands get. Returns its exit status."""
        self.write(exports := f"{self.tmpdir}/exports", self._exports)
        path, prompt = shlex.quote(exports), shlex.quote(r"sandbox \w\$ ")
        start = f"cd {shlex.quote(self.workdir)} && PS1={prompt} exec bash --norc"
        return self.instance.interact(f"unset BASH_ENV; source {path} 2>/dev/null; rm -f {path}; {start}")

    def snapshot(self) -> str:
        with self._exchange():
            return self.instance.snapshot()

    def raise_if_lost(self) -> None:
        """Raise what `run` would if the sandbox is gone. One that only lacks its tools is still there."""
        with suppress(SandboxBroken):
            self.run(":", timeout=SETUP_SECONDS)
        if self._failure:
            raise self._failure

    def close(self) -> None:
        self.abort(Interrupted("The sandbox was closed."))

    def abort(self, reason: Exception) -> None:
        """Close the sandbox. Calls in progress, and later ones, raise `reason`."""
        with self._closing:
            if self._failure:
                return
            self._failure = reason
        for stream in self._streams:
            stream.shut_down()
        self._on_close(self)

    def remove(self) -> None:
        """Remove the container or folder. This is slow, so the pool does it in the background."""
        self.instance.remove()
        with self._channel_lock:
            for stream in self._streams:
                stream.close()

    def _activate(self, code: str) -> None:
        # On success, print the exports alone: some images' start-up files complain and carry on.
        script = f"""
            _log={shlex.quote(self.tmpdir)}/activation; exec 9>&1
            trap 'cat "$_log" >&9; exit 1' EXIT
            eval {shlex.quote(code)} >"$_log" 2>&1 || exit
            trap - EXIT; rm -f "$_log"; unset PWD OLDPWD SHLVL BASH_ENV; export -p; export -pf
        """
        result = self.run(script, timeout=SETUP_SECONDS)
        if not result.ok:
            raise InfraError(f"The environment cannot be activated with `{code}`:\n{result.text[-2000:]}")
        self._exports = result.output
        with self._exchange():
            self._channel.export(self._exports)

    def _checked(self, result: Completed) -> Completed:
        """Raises if the machine's disk is full, since the command may have lost what it wrote."""
        free, write_failed = self._free_bytes(), reports_full_disk(result.output)
        if free is None and write_failed:  # the engine is elsewhere, so ask the sandbox
            asked = self._channel.run(b"stat -f -c '%a %S' .", timeout=SETUP_SECONDS, max_output=100)
            free = math.prod(map(int, asked.output.split())) if asked.ok else None
        require_space(free, write_failed=write_failed)
        return result

    @contextmanager
    def _exchange(self) -> Iterator[None]:
        """Hold the channel for one exchange, and close the sandbox if the channel fails."""
        with self._channel_lock:
            if self._failure:
                raise self._failure
            try:
                yield
            except (EOFError, Unresponsive) as error:
                reason = self._failure or self._diagnose(ended=isinstance(error, EOFError))
                self.abort(reason)
                raise reason from None
            except KeyboardInterrupt:
                self.close()  # an interrupted exchange cannot be resumed
                raise

    def _diagnose(self, *, ended: bool) -> Exception:
        try:
            require_space(self._free_bytes())
        except InfraError as full:
            return full
        what = "ended" if ended else "stopped answering"
        if self.instance.failed_from_inside(ended=ended):
            return SandboxBroken(f"the sandbox's shell {what}")
        return InfraError(f"The sandbox {what}: it was stopped from outside, or its engine went away.")


class ShellProcess:
    """A `Process` with a stream of its own into the sandbox."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def send(self, data: bytes) -> None:
        try:
            self._stream.send(data, GRACE_SECONDS)
        except EOFError as error:
            raise BrokenPipeError(errno.EPIPE, "The process has ended") from error

    def receive(self, timeout: float) -> bytes:
        try:
            return self._stream.receive(timeout)
        except EOFError:
            return b""

    def close(self) -> None:
        self._stream.shut_down()


def _encode(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")  # a file's name need not be UTF-8
    except UnicodeEncodeError:
        return text.encode(errors="replace")


def _check_path(path: str) -> str:
    if "\0" in path:
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL), path)
    if len(path) > 4096:
        raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG), path)
    return f"path={shlex.quote(path)}; {_REGULAR_ONLY}"


def _os_error(result: Completed, path: str) -> OSError:
    message = result.output[-500:].decode(errors="replace").strip()
    number = next((n for n in errno.errorcode if message.endswith(os.strerror(n))), None)
    return OSError(number, os.strerror(number), path) if number else OSError(errno.EIO, message, path)
