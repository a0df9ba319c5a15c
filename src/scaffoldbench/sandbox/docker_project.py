"""The `Containers` of a project on a Docker engine: its sidecars, networks and volumes."""

import errno
import os
import re
import shlex
import tarfile
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

from docker.errors import APIError, NotFound
from docker.utils import decode_json_header

from scaffoldbench import clock
from scaffoldbench.errors import InfraError
from scaffoldbench.sandbox.archive import joined, sanitised
from scaffoldbench.sandbox.capped_output import CappedOutput
from scaffoldbench.sandbox.docker_container import Container
from scaffoldbench.sandbox.docker_engine import OWNER_LABEL, EngineStream, engine_errors, explain
from scaffoldbench.sandbox.project import MAIN, Condition, Healthcheck, NotReady, Project, Service
from scaffoldbench.sandbox.protocol import MAX_OUTPUT_BYTES, Completed
from scaffoldbench.sandbox.shell_sandbox import SETUP_SECONDS, ShellSandbox

ENTRYPOINT_SECONDS = 5
"""How long to wait for an entry point to reach its command. Some never do, and run a server instead."""

_POLL_SECONDS = 0.1
_OUTSIDE = "bridge"
_KILLED = 137
# With no address on the bridge, a service cannot reach this machine either.
_NETWORK_OPTIONS = {"com.docker.network.bridge.inhibit_ipv4": "true"}
_TAG = "SCAFFOLDBENCH_COMMAND"
_KILL_TAGGED = r"""
for file in /proc/[0-9]*/environ; do
    while IFS= read -rd '' entry; do [[ $entry == "$0" ]] && kill -KILL "${file//[^0-9]/}"; done < "$file"
done
"""


class DockerProject:
    """What it creates is removed with the sandbox."""

    def __init__(self, sandbox: ShellSandbox, project: Project, *, online: bool) -> None:
        assert isinstance(sandbox.instance, Container)
        self._sandbox = sandbox
        self._main = sandbox.instance
        self._api = self._main.api
        self._services = {service.name: service for service in project.services}
        self._ids = {MAIN: self._main.id}
        self._networks: dict[str, str] = {}
        self._wants_network = online
        self._online = {MAIN} if self._main.started_online else set()
        self._is_frozen = False

    def start_services(self) -> None:
        with self._checked("The task's services cannot be started"):
            self._join_networks(self._services[MAIN])
            self.set_network(self._wants_network)
            for service in self._services.values():
                for name, condition in service.depends_on.items():
                    self._wait_for(name, condition)
                (self._start_main if service.name == MAIN else self._start_sidecar)(service)
            for name in self._services:
                self._wait_for(name, "service_healthy")

    def wait_until_healthy(self, check: Healthcheck, service: str = MAIN) -> None:
        deadline, pause = clock.now() + check.patience, _POLL_SECONDS
        while not (done := self.execute(check.command, timeout=check.timeout, service=service)).ok:
            self._require_no_failure(service)
            if clock.now() >= deadline:
                raise NotReady(
                    f"the health check of `{service}`, `{shlex.join(check.command)}`, "
                    f"still fails after {check.patience:g} s. {done.text[-500:]}".strip()
                )
            time.sleep(pause := min(pause * 1.5, 2))

    def set_network(self, online: bool) -> None:
        self._wants_network = online
        with self._checked("The sandbox's network cannot be changed"):
            for name, container in self._ids.items():
                service = self._services[name]
                if service.always_offline or service.network_of or (name in self._online) == online:
                    continue
                if not online:
                    self._leave(container, _OUTSIDE)
                    self._online.remove(name)
                    continue
                self._leave(container, "none")
                with suppress(NotFound):  # an engine with no bridge gives no container the network
                    self._api.connect_container_to_network(container, _OUTSIDE)
                self._online.add(name)

    def execute(
        self,
        command: Sequence[str],
        *,
        timeout: float,
        service: str = MAIN,
        user: str = "",
        env: Mapping[str, str] | None = None,
    ) -> Completed:
        tag, user = uuid.uuid4().hex, user or (self._main.default_user if service == MAIN else "")
        with self._checked("A command cannot be run in a container"):
            if not self._state(service)["Running"]:
                return Completed(1, f"`{service}` is not running\n".encode())
            done = self._execute(service, command, timeout, user=user, environment={**(env or {}), _TAG: tag})
            if done.timed_out and service == MAIN:  # the engine cannot end a command
                self._execute(MAIN, ["bash", "-c", _KILL_TAGGED, f"{_TAG}={tag}"], 60, user=user)
            return done

    def download(self, path: str, *, limit: int, service: str = MAIN, exclude: Sequence[str] = ()) -> bytes:
        with self._checked(f"{path} cannot be copied from a container"):
            try:
                archive, lacking = self._download(service, path, exclude, limit)
                parts = [archive]
                for file in lacking:
                    parts.append(self._download(service, file, (), limit - sum(map(len, parts)))[0])
                return joined(parts) if lacking else archive
            except tarfile.TarError as error:
                raise InfraError(f"The copy of {path} from a container was cut short: {error}") from error
            except OSError as error:
                if error.errno != errno.EFBIG and not _is_about_the_path(error):
                    raise
                self._state(service)  # the engine says the same of a container that is gone
                number = errno.EFBIG if error.errno == errno.EFBIG else errno.ENOENT
        raise OSError(number, os.strerror(number), path)

    def upload(self, archive: bytes) -> None:
        with self._checked("Files cannot be copied to the sandbox"):
            try:
                self._api.put_archive(self._main.id, "/", archive)
                return
            except APIError as error:
                if not _is_about_the_path(error):
                    raise
                reason = explain(error)
        raise OSError(reason)

    def freeze_sandbox(self) -> None:
        with self._checked("The sandbox cannot be paused"):
            if not self._is_frozen:
                self._api.pause(self._main.id)
            self._is_frozen = True

    def close(self) -> None:
        self._sandbox.close()

    @contextmanager
    def _checked(self, failure: str) -> Iterator[None]:
        """If the sandbox was lost meanwhile, its own error takes the place of the result."""
        try:
            with engine_errors(failure):
                yield
        finally:
            if not self._is_frozen:
                self._sandbox.raise_if_lost()

    def _download(
        self, service: str, path: str, exclude: Sequence[str], limit: int
    ) -> tuple[bytes, list[str]]:
        with self._archive(service, path) as (chunks, link_target):
            if not link_target:
                return sanitised(chunks, path, exclude, limit)
        with self._archive(service, link_target) as (chunks, _):
            return sanitised(chunks, path, exclude, limit)

    @contextmanager
    def _archive(self, service: str, path: str) -> Iterator[tuple[Iterator[bytes], str]]:
        """The SDK's `get_archive` cannot be closed, and the engine locks the container until it is."""
        url = self._api._url("/containers/{0}/archive", self._ids[service])
        options = {"params": {"path": path}, "headers": {"Accept-Encoding": "identity"}, "stream": True}
        with self._api._get(url, **options) as response:
            self._api._raise_for_status(response)
            status = decode_json_header(response.headers["X-Docker-Container-Path-Stat"])
            yield response.iter_content(1 << 20), status.get("linkTarget", "")

    def _execute(self, service: str, command: Sequence[str], timeout: float, **options: Any) -> Completed:
        execution = self._api.exec_create(self._ids[service], list(command), **options)
        output, deadline = CappedOutput(MAX_OUTPUT_BYTES), clock.now() + timeout
        with (
            closing(EngineStream(self._api.exec_start(execution, socket=True))) as stream,
            suppress(EOFError),
        ):
            while clock.now() < deadline:
                with suppress(TimeoutError):
                    output.add(stream.receive(min(1.0, deadline - clock.now())))
        while (state := self._api.exec_inspect(execution))["Running"] and clock.now() < deadline:
            time.sleep(0.01)
        status = _KILLED if state["ExitCode"] is None else state["ExitCode"]
        return Completed(status, bytes(output), state["Running"], output.omitted, output.omitted_lines)

    def _start_main(self, service: Service) -> None:
        """The shell is process 1 already, so the entry point runs beside it."""
        if service.files:
            self.upload(service.files)
        image, folder = self._main.image_config, shlex.quote(self._sandbox.tmpdir)
        entrypoint = (image.get("Entrypoint") or ()) if service.entrypoint is None else service.entrypoint
        is_bare_shell = len(entrypoint) == 1 and re.fullmatch(r"(.*/)?(ba|da|z)?sh", entrypoint[0])
        if not service.command and (is_bare_shell or not any(entrypoint)):
            return
        self.execute(["chmod", "1777", self._sandbox.tmpdir], timeout=SETUP_SECONDS, user="0")
        command = service.command or ("sh", "-c", f": > {folder}/started; sleep infinity")
        execution = self._api.exec_create(
            self._main.id,
            [
                "bash",
                "-c",
                f'exec "$@" > {folder}/entrypoint.log 2>&1',
                "-",
                *filter(None, entrypoint),
                *command,
            ],
            user=self._main.default_user,
            workdir=service.workdir or image.get("WorkingDir") or "/",
        )
        self._api.exec_start(execution, detach=True)
        deadline = clock.now() + ENTRYPOINT_SECONDS * any(entrypoint)
        while clock.now() < deadline and not self._sandbox.run(f"[[ -e {folder}/started ]]", timeout=60).ok:
            if status := self._api.exec_inspect(execution)["ExitCode"]:
                log = self._sandbox.run(f"tail -c 500 {folder}/entrypoint.log", timeout=60).text
                raise NotReady(f"the entry point exited with status {status}. {log}".strip())
            time.sleep(_POLL_SECONDS)

    def _start_sidecar(self, service: Service) -> None:
        network = f"container:{self._ids[service.network_of]}" if service.network_of else "none"
        container = self._ids[service.name] = self._main.create_sidecar(service, network)
        self._join_networks(service)
        self.set_network(self._wants_network)
        if service.files:
            self._api.put_archive(container, "/", service.files)
        self._api.start(container)

    def _join_networks(self, service: Service) -> None:
        container = self._ids[service.name]
        for name, aliases in service.networks.items():
            if name not in self._networks:
                self._networks[name] = self._api.create_network(
                    f"scaffoldbench-{uuid.uuid4().hex[:16]}",
                    internal=True,
                    options=_NETWORK_OPTIONS,
                    labels={OWNER_LABEL: self._main.owner},
                )["Id"]
                self._main.after_removal(partial(self._api.remove_network, self._networks[name]))
            self._leave(container, "none")
            self._api.connect_container_to_network(container, self._networks[name], aliases=list(aliases))

    def _leave(self, container: str, network: str) -> None:
        joined = self._api.inspect_container(container)["NetworkSettings"]["Networks"]
        # Engines differ in what they call the default network.
        others = {"none", *self._networks.values()}
        for name, details in joined.items():
            if name == network or (network == _OUTSIDE and others.isdisjoint((name, details["NetworkID"]))):
                self._api.disconnect_container_from_network(container, name)

    def _wait_for(self, name: str, condition: Condition) -> None:
        if condition == "service_completed_successfully":
            self._poll(lambda: not self._state(name)["Running"], f"`{name}` has not finished")
        self._require_no_failure(name)
        check = self._healthcheck(name)
        if condition == "service_healthy" and check.command and self._state(name)["Running"]:
            self.wait_until_healthy(check, name)

    def _poll(self, is_done: Callable[[], bool], problem: str) -> None:
        deadline = clock.now() + self._main.settings.build_timeout
        while not is_done():
            if clock.now() >= deadline:
                raise NotReady(f"{problem} after {self._main.settings.build_timeout:g} s (`build_timeout`)")
            time.sleep(_POLL_SECONDS)

    def _require_no_failure(self, name: str) -> None:
        with self._checked(f"The service `{name}` cannot be inspected"):
            if not (state := self._state(name))["Running"] and state["ExitCode"]:
                log = self._api.logs(self._ids[name], tail=10).decode(errors="replace")[-500:]
                raise NotReady(f"the service `{name}` exited with status {state['ExitCode']}. {log}".strip())

    def _state(self, name: str) -> dict[str, Any]:
        return dict(self._api.inspect_container(self._ids[name])["State"])

    def _healthcheck(self, name: str) -> Healthcheck:
        if own := self._services[name].healthcheck:
            return own
        image = self._api.inspect_container(self._ids[name])["Image"]
        check = self._api.inspect_image(image)["Config"].get("Healthcheck") or {}
        seconds = {key: check.get(key, 0) / 1e9 for key in ("Interval", "Timeout", "StartPeriod")}
        patience = seconds["StartPeriod"] + (seconds["Interval"] or 30) * (check.get("Retries") or 3)
        return Healthcheck.of_test(check.get("Test") or (), seconds["Timeout"] or 30, patience)


def _is_about_the_path(error: OSError) -> bool:
    """Whether the engine's error is the fault of the files in the container, and not of the engine."""
    reasons = ("not a directory", "too many links", "symbolic links", "read-only")
    return isinstance(error, NotFound) or (
        isinstance(error, APIError) and any(reason in explain(error).lower() for reason in reasons)
    )
