"""The workers of an existing Dask cluster, as the hosts of a run."""

import ipaddress
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from importlib.metadata import version
from typing import Any, cast
from urllib.parse import urlsplit

from scaffoldbench import lookup
from scaffoldbench.cancellation import in_background
from scaffoldbench.errors import FatalInfraError, InfraError, InputError
from scaffoldbench.experiment.plan import Plan
from scaffoldbench.experiment.runner import DaskSettings
from scaffoldbench.formatting import plural
from scaffoldbench.hosts.dask.client import Worker
from scaffoldbench.hosts.dask.server import serve

_HEARTBEAT_SECONDS = 2


class Cluster:
    """The `Hosts` of a Dask cluster. Workers may join and leave during a run."""

    def __init__(self, client: Any, plan: Plan, wait_seconds: float, note: Callable[[str], None]) -> None:
        self._client = client
        self._plan = plan
        self._wait_seconds = wait_seconds
        self._note = note
        self._workers: dict[str, Worker] = {}
        self._cancelled = threading.Event()
        self._closed = threading.Event()
        self._lock = threading.Lock()
        self.size = 0
        self.description = ""
        self.isolated = True

    def open(self) -> None:
        in_background(self._send_heartbeats)
        self.size = len(self._wait_for_workers(strict=True))
        self.description = f"{plural(self.size, 'Dask worker')}, with {self.description}"

    def pick(self) -> Worker:
        with self._lock:
            worker = min(self._wait_for_workers(strict=False), key=lambda worker: worker.tasks)
            worker.tasks += 1
            return worker

    def close_sandboxes(self) -> None:
        self._cancelled.set()
        self._tell_all("cancel")

    def close(self) -> None:
        self._closed.set()
        self._tell_all("close")

    def _wait_for_workers(self, *, strict: bool) -> list[Worker]:
        deadline = time.monotonic() + self._wait_seconds
        while True:
            self._add_new_workers(strict)
            if alive := [worker for worker in self._workers.values() if not worker.is_lost]:
                return alive
            if time.monotonic() > deadline or self._cancelled.wait(0.5):
                raise FatalInfraError("The Dask cluster has no worker left. Start one, then resume the run.")

    def _add_new_workers(self, strict: bool) -> None:
        """A worker that cannot be used is an error before the run, and is skipped during it."""
        new = [a for a in sorted(self._list_workers()) if a not in self._workers or self._workers[a].is_lost]
        for address, joining in [(address, in_background(self._opener(address))) for address in new]:
            try:
                self._workers[address] = joining.result()
            except (InputError, InfraError) as error:
                if strict:
                    raise type(error)(f"The worker at {address}: {error}") from error
                self._note(f"Not using the worker at {address}: {error}")

    def _opener(self, address: str) -> Callable[[], Worker]:
        server_id = uuid.uuid4().hex

        def send(message: bytes) -> bytes:
            return cast(bytes, self._client.run(serve, server_id, message, workers=[address])[address])

        def open_worker() -> Worker:
            require_tls(address)
            plan = self._plan
            worker = Worker(address, send, plan.runner.graders)
            self.description, isolated = worker.call(
                "open", plan.runner.sandbox, plan.real_models, plan.needs_isolation, version("scaffoldbench")
            )
            self.isolated &= isolated
            return worker

        return open_worker

    def _list_workers(self) -> set[str]:
        """The addresses that the scheduler knows. A worker that is not among them is lost."""
        known = dict(self._workers)
        try:
            addresses = set(self._client.nthreads())
        except Exception as error:
            raise InfraError(f"The Dask scheduler does not answer ({error}).") from error
        for address in known.keys() - addresses:
            known[address].is_lost = True
        return addresses

    def _send_heartbeats(self) -> None:
        while not self._closed.wait(_HEARTBEAT_SECONDS):
            with suppress(InfraError):
                self._list_workers()
            for worker in list(self._workers.values()):
                if not worker.is_lost:  # each by itself, so that a silent worker cannot hold up the others
                    in_background(partial(worker.call, "renew"))

    def _tell_all(self, method: str) -> None:
        for worker in list(self._workers.values()):
            if not worker.is_lost:
                with suppress(InfraError):
                    worker.call(method)


@contextmanager
def open_cluster(plan: Plan, settings: DaskSettings, note: Callable[[str], None]) -> Iterator[Cluster]:
    with (
        closing(_connect(settings)) as client,
        closing(Cluster(client, plan, settings.wait_seconds, note)) as cluster,
    ):
        cluster.open()
        yield cluster


def _connect(settings: DaskSettings) -> Any:
    require_tls(settings.scheduler)
    lookup.require_extra("dask", "distributed")
    from distributed import Client, Security

    security = None
    if settings.scheduler.startswith("tls://"):
        files = {key: getattr(settings, key) for key in ("tls_ca_file", "tls_cert", "tls_key")}
        for key, path in files.items():
            if path is None or not path.is_file():
                raise InputError(f"A tls:// scheduler needs `{key}` under [dask], naming a file that exists.")
        ca, cert, key = map(str, files.values())
        security = Security(tls_ca_file=ca, tls_client_cert=cert, tls_client_key=key, require_encryption=True)
    try:
        return Client(
            settings.scheduler, security=security, timeout=settings.wait_seconds, set_as_default=False
        )
    except (OSError, ValueError) as error:
        raise InfraError(f"No Dask scheduler answers at {settings.scheduler} ({error}).") from error


def require_tls(address: str) -> None:
    """Whoever can reach a cluster can run code beside its Docker sockets and its keys."""
    parts = urlsplit(address if "://" in address else f"tcp://{address}")
    with suppress(ValueError):
        if parts.scheme == "tls" or parts.hostname == "localhost":
            return
        if ipaddress.ip_address(parts.hostname or "").is_loopback:
            return
    raise InputError(
        f"{address} is not on loopback, so it needs TLS. Use a tls:// address (docs/cluster.md)."
    )
