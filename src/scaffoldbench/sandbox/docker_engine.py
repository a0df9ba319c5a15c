"""The connection to a Docker engine, and its errors as `InfraError`."""

import contextlib
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import docker
from docker.errors import APIError, DockerException, NotFound
from docker.utils import kwargs_from_env
from urllib3.exceptions import HTTPError

from scaffoldbench.errors import InfraError
from scaffoldbench.sandbox.backend import Stream
from scaffoldbench.sandbox.docker_ssh import tunnel_to

OWNER_LABEL = "scaffoldbench.owner"
CONNECT_SECONDS = 15
REQUEST_SECONDS = 600

_HEADER_BYTES = 8


@contextmanager
def engine_errors(failure: str, hint: str = "") -> Iterator[None]:
    try:
        yield
    except (DockerException, HTTPError, OSError) as error:
        raise InfraError(f"{failure}: {explain(error)}{hint}") from error


def explain(error: BaseException) -> str:
    if isinstance(error, APIError):
        return str(error.explanation or error)
    # The SDK wraps the operating system's error in several others.
    while not getattr(error, "strerror", None) and (cause := error.__cause__ or error.__context__):
        error = cause
    return getattr(error, "strerror", None) or str(error)


def _connect() -> Any:
    from_context = docker.ContextAPI.kwargs_from_context
    address = kwargs_from_env().get("base_url") or from_context().get("base_url", "")
    if not address.startswith("ssh://"):
        return docker.from_env(timeout=CONNECT_SECONDS).api
    tunnel = tunnel_to(address)
    try:
        return tunnel.client(CONNECT_SECONDS)
    except DockerException as error:
        reason = (tunnel.complaint or explain(error)).strip().rstrip(".")
        raise InfraError(
            f"No Docker engine answers at {address}: {reason}. "
            f"`docker --host {address} info` must work with no prompt"
        ) from error


class Engine:
    """A client of one Docker engine, with the engine's version and platform."""

    def __init__(self) -> None:
        """Connect as the `docker` command would: by `DOCKER_HOST`, else the current context."""
        with engine_errors("No Docker engine answers"):
            self.api: Any = _connect()
            self.info: dict[str, Any] = self.api.info()
            version = self.api.version()
        self.api.timeout = REQUEST_SECONDS
        if self.is_local:  # or every request would search the environment for a proxy
            self.api.trust_env = False
        self.id = str(self.info.get("Name"))
        self.version: str = version["Version"]
        self.platform = f"{version['Os']}/{version['Arch']}"
        if version["Os"] != "linux":
            raise InfraError("The Docker engine runs Windows containers. Switch it to Linux containers.")

    @property
    def is_local(self) -> bool:
        return bool(self.api.base_url == "http+docker://localhost")

    def remove_container(self, container: str) -> None:
        with engine_errors("A container cannot be removed"), contextlib.suppress(NotFound):
            try:
                self.api.remove_container(container, force=True, v=True)
            except APIError as error:
                if error.status_code != 409:
                    raise
                self.api.wait(container, timeout=120, condition="removed")  # it is removing itself

    def owners(self) -> set[str]:
        """The ids of all that have a container, a snapshot, a volume or a network on the engine."""
        filters = {"label": OWNER_LABEL}
        with engine_errors("The engine's containers and snapshots cannot be listed"):
            found = [
                *self.api.containers(all=True, filters=filters),
                *self.api.images(all=True, filters=filters),
                *(self.api.volumes(filters=filters)["Volumes"] or ()),
                *self.api.networks(filters=filters),
            ]
        return {(each.get("Labels") or {}).get(OWNER_LABEL, "") for each in found} - {""}

    def remove_owned(self, owner_id: str) -> tuple[int, int]:
        """Remove all that an owner has on the engine. Returns the counts of containers and snapshots."""
        filters = {"label": f"{OWNER_LABEL}={owner_id}"}
        with engine_errors("A run's containers and snapshots cannot be removed"):
            containers = self.api.containers(all=True, quiet=True, filters=filters)
            for container in containers:
                self.remove_container(container["Id"])
            for volume in self.api.volumes(filters=filters)["Volumes"] or ():
                self.api.remove_volume(volume["Name"], force=True)
            for network in self.api.networks(filters=filters):
                with contextlib.suppress(NotFound):
                    self.api.remove_network(network["Id"])
            images = self.api.images(all=True, filters=filters)
            # Removing a snapshot also removes its parent snapshots.
            parents = {image["ParentId"] for image in images}
            for image in images:
                if image["Id"] not in parents:
                    with contextlib.suppress(NotFound):
                        self.api.remove_image(image["Id"], force=True)
        return len(containers), len(images)


class EngineStream(Stream):
    """A stream attached to a container. It strips the header that Docker puts before each output frame."""

    def __init__(self, attached: Any) -> None:
        super().__init__(attached._sock if isinstance(attached, socket.SocketIO) else attached)  # type: ignore[attr-defined]
        self._attached = attached
        self._header = b""
        self._left_in_frame = 0

    def receive(self, timeout: float) -> bytes:
        pieces: list[bytes] = []
        while not pieces:
            data, at = super().receive(timeout), 0
            while at < len(data):
                piece = data[at : at + (self._left_in_frame or _HEADER_BYTES - len(self._header))]
                at += len(piece)
                if self._left_in_frame:
                    pieces.append(piece)
                    self._left_in_frame -= len(piece)
                elif len(header := self._header + piece) < _HEADER_BYTES:
                    self._header = header
                else:
                    self._header, self._left_in_frame = b"", int.from_bytes(header[4:])
        return b"".join(pieces)

    def close(self) -> None:
        super().close()
        self._attached._response.close()
