"""The sandboxes that are alive: started, watched, and removed in the background."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait

from scaffoldbench.errors import InfraError, Interrupted
from scaffoldbench.sandbox.backend import Backend, Launch
from scaffoldbench.sandbox.protocol import SandboxBroken
from scaffoldbench.sandbox.shell import ShellSandbox

WATCH_SECONDS = 1.0
BLIND_WATCH_SECONDS = 30.0
"""Between measurements, where the engine's free space cannot be seen from here."""


class Pool:
    def __init__(self, backend: Backend, *, disk_limit: int) -> None:
        self._backend = backend
        self._disk_limit = disk_limit
        self._alive: set[ShellSandbox] = set()
        self._lock = threading.RLock()
        self._closed = threading.Event()
        self._removals = ThreadPoolExecutor(4, thread_name_prefix="sandbox-removal")
        self._removing: set[Future[None]] = set()
        threading.Thread(target=self._watch_disk, args=(backend.free_bytes(),), daemon=True).start()

    def start(self, launch: Launch, *, activate: str = "") -> ShellSandbox:
        if self._closed.is_set():
            raise Interrupted("The run is ending.")
        box = self._backend.start(launch)
        sandbox = ShellSandbox(box, self._remove)
        with self._lock:
            self._alive.add(sandbox)
        try:
            if self._closed.is_set():
                raise Interrupted("The run is ending.")
            sandbox.open(activate)
        except BaseException:
            sandbox.close()
            raise
        return sandbox

    def close_sandboxes(self) -> None:
        self._backend.cancel()
        for sandbox in self._sandboxes():
            sandbox.close()

    def finish_removals(self) -> None:
        wait(self._removing.copy())

    def close(self) -> None:
        self._closed.set()
        self.close_sandboxes()
        self._removals.shutdown()

    def _sandboxes(self) -> list[ShellSandbox]:
        with self._lock:
            return list(self._alive)

    def _remove(self, sandbox: ShellSandbox) -> None:
        with self._lock:
            self._alive.discard(sandbox)
        try:
            removal = self._removals.submit(sandbox.remove)
            self._removing.add(removal)
            removal.add_done_callback(self._removing.discard)
        except RuntimeError:  # the pool, or the interpreter, is shutting down
            sandbox.remove()

    def _watch_disk(self, most_free: int | None) -> None:
        """Few file systems give Docker a quota. Measuring is dear, so it waits for free space to fall."""
        while not self._closed.wait(BLIND_WATCH_SECONDS if most_free is None else WATCH_SECONDS):
            try:
                free = self._backend.free_bytes()
                if free is not None and most_free is not None and free > most_free - self._disk_limit / 8:
                    most_free = max(most_free, free)
                    continue
                most_free = free
                for sandbox in self._sandboxes():
                    if sandbox.box.bytes_written() > self._disk_limit:
                        limit = f"{self._disk_limit >> 20:,} MiB"
                        sandbox.abort(SandboxBroken(f"the sandbox wrote more than its limit of {limit}"))
            except (InfraError, OSError):  # the engine is away: its sandboxes will say so themselves
                continue
