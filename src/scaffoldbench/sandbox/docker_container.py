"""One Docker container, whose first process is the shell that serves the channel.

Its standard input is attached once. When that connection closes, for whatever reason, the shell exits and the
engine removes the container, so even `kill -9` of the harness leaves none running.
"""

import contextlib
import shutil
import subprocess
import sys
import uuid
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import cached_property, partial
from typing import Any

from docker.errors import DockerException, NotFound
from docker.types import LogConfig, Mount, Ulimit

from scaffoldbench.errors import InfraError
from scaffoldbench.files import content_hash
from scaffoldbench.sandbox.backend import SHELL, TMPDIR, LaunchOptions, Stream
from scaffoldbench.sandbox.docker_engine import OWNER_LABEL, Engine, EngineStream, engine_errors
from scaffoldbench.sandbox.docker_images import REPOSITORY
from scaffoldbench.sandbox.project import Service
from scaffoldbench.sandbox.settings import SandboxSettings

_NETWORK_MODES = {"off": "none", "on": "default", "host": "host"}
_FEWER_PRIVILEGES = {"cap_drop": ["MKNOD", "NET_RAW"], "security_opt": ["no-new-privileges"]}


def _limits(engine: Engine, settings: SandboxSettings, own: Mapping[str, float]) -> dict[str, Any]:
    memory, disk = int(own.get("memory", settings.memory)), int(max(own.get("disk", 0), settings.disk))
    cpus = min(own.get("cpus", settings.cpus), engine.info["NCPU"])
    return {
        "mem_limit": memory,
        "memswap_limit": memory,
        "nano_cpus": int(cpus * 1e9) if engine.info.get("CpuCfsQuota", True) else None,
        "pids_limit": min(settings.pids, 1 << 22),  # the most that Linux takes
        "ulimits": [Ulimit(name="core", soft=0, hard=0), Ulimit(name="fsize", soft=disk, hard=disk)],
    }


class Container:
    """The `Instance` of the Docker backend."""

    tmpdir = TMPDIR

    def __init__(
        self,
        engine: Engine,
        settings: SandboxSettings,
        launch: LaunchOptions,
        *,
        owner: str,
        platform: str | None,
    ) -> None:
        self.api = engine.api
        self.owner = owner
        self.settings = settings
        self._engine = engine
        self._image = launch.image
        self._service = launch.project.main if launch.project else Service(user="0")
        self._sidecars: list[str] = []
        self._cleanups: list[Callable[[], object]] = []
        self._volume_prefix = f"scaffoldbench-{uuid.uuid4().hex[:16]}"
        self.started_online = launch.network != "off" and not self._service.always_offline
        with engine_errors("A container cannot be created"):
            self.workdir: str = (
                launch.workdir or self._service.workdir or self.image_config.get("WorkingDir") or "/"
            )
            self.default_user: str = self._service.user or self.image_config.get("User") or "0"
            self.id: str = self.api.create_container(
                launch.image,
                list(SHELL),
                entrypoint=[""],
                user=(launch.project and launch.project.user) or self.default_user,
                working_dir=self.workdir if launch.project else None,
                hostname=self._hostname(launch),
                stdin_open=True,
                environment={**self._service.env, **launch.env},
                platform=platform,
                host_config=self._host_config(launch),
                **self._common_options(),
            )["Id"]
        try:
            with engine_errors("A container cannot be started (its image needs bash)"):
                streams = dict.fromkeys(("stdin", "stdout", "stderr", "stream"), 1)
                self.stream: Stream = EngineStream(self.api.attach_socket(self.id, streams))
                self.api.start(self.id)
        except BaseException:
            self.remove()
            raise

    @cached_property
    def image_config(self) -> dict[str, Any]:
        return dict(self.api.inspect_image(self._image)["Config"])

    def create_sidecar(self, service: Service, network_mode: str) -> str:
        """A container that is removed with this one. It is not started."""
        log = LogConfig(type="json-file", config={"max-size": "1m"})
        options = _limits(self._engine, self.settings, service.limits) | dict(service.host_config)
        created = self.api.create_container(
            service.image,
            None if service.command is None else list(service.command),
            entrypoint=None if service.entrypoint is None else list(service.entrypoint) or [""],
            user=service.user,
            working_dir=service.workdir,
            hostname=service.hostname or None,
            environment=dict(service.env),
            detach=True,  # or its standard input would close, and a shell would exit
            stdin_open=True,
            host_config=self.api.create_host_config(
                network_mode=network_mode, mounts=self._volumes(service), log_config=log, **options
            ),
            **self._common_options(),
        )
        self._sidecars.append(created["Id"])
        return self._sidecars[-1]

    def after_removal(self, cleanup: Callable[[], object]) -> None:
        self._cleanups.append(cleanup)

    def connect(self) -> Stream:
        with engine_errors("A process cannot be started in the container"):
            execution = self.api.exec_create(self.id, list(SHELL), stdin=True)
            return EngineStream(self.api.exec_start(execution, socket=True))

    def interact(self, script: str) -> int:
        if not shutil.which("docker"):
            raise InfraError("A shell in a container needs the `docker` command. Install Docker's client.")
        terminal = ["--tty"] * (sys.stdin.isatty() and sys.stdout.isatty())
        return subprocess.call(["docker", "exec", "--interactive", *terminal, self.id, *SHELL[:-1], script])

    def failed_from_inside(self, *, ended: bool) -> bool:
        try:
            if not ended:
                return bool(self.api.inspect_container(self.id)["State"]["Status"] == "running")
            events = self._last_events()
        except (DockerException, OSError):
            return False
        if "kill" in events or "die" not in events:
            return False
        # The shell exits with 0 if disconnected. Only an outside kill or the OOM killer gives 137.
        status = int(events["die"]["exitCode"])
        return "oom" in events if status == 137 else status != 0

    def bytes_written(self) -> int:
        with engine_errors("A container cannot be measured"):
            found = self.api.containers(size=True, filters={"id": [self.id, *self._sidecars]})
        return sum(int(container.get("SizeRw", 0)) for container in found)

    def save(self, key: str, *, packages: bool = False) -> str:
        return self._commit(owner="", repository=REPOSITORY, tag=key)

    def snapshot(self) -> str:
        return self._commit(owner=self.owner)

    def remove(self) -> None:
        removals: list[Callable[[], object]] = [
            partial(self._engine.remove_container, each) for each in (self.id, *self._sidecars)
        ]
        for removal in removals + self._cleanups:
            with contextlib.suppress(InfraError, DockerException, OSError):  # the backend checks on closing
                removal()

    def _hostname(self, launch: LaunchOptions) -> str | None:
        if launch.project:
            return self._service.hostname or self._service.name
        return "localhost" if launch.network == "off" else None  # or its name would not resolve

    def _host_config(self, launch: LaunchOptions) -> Any:
        service = self._service
        options = _limits(self._engine, self.settings, service.limits) if launch.limited else {}
        options |= _FEWER_PRIVILEGES if launch.limited and not launch.project else {}
        options |= {"cap_add": list(launch.capabilities), **service.host_config}
        if launch.project and not service.networks:  # or its name would not resolve
            options["extra_hosts"] = [*options.get("extra_hosts", ()), f"{self._hostname(launch)}:127.0.0.1"]
        shared = [Mount(m.path, m.source, read_only=not m.writable, no_copy=True) for m in launch.mounts]
        return self.api.create_host_config(
            auto_remove=True,
            network_mode=_NETWORK_MODES[launch.network if self.started_online else "off"],
            cpu_shares=256 if launch.background else None,  # a quarter of the usual weight
            mounts=[*shared, *self._volumes(service)],
            init=False,  # the shell must be process 1, which nothing inside can kill
            log_config=LogConfig(type="none"),
            **options,
        )

    def _common_options(self) -> dict[str, Any]:
        return {
            "labels": {OWNER_LABEL: self.owner},
            "healthcheck": {"test": ["NONE"]},
            "use_config_proxy": False,  # a proxy's address may hold a password
        }

    def _volumes(self, service: Service) -> list[Mount]:
        mounts = []
        for volume in service.volumes:
            name = f"{self._volume_prefix}-{content_hash(volume.name)[:8]}"
            mounts.append(
                Mount(volume.path, name, read_only=volume.read_only, labels={OWNER_LABEL: self.owner})
            )
            self.after_removal(partial(self.api.remove_volume, name))
        return mounts

    def _commit(self, *, owner: str, **name: str) -> str:
        config = {"Cmd": ["bash"], "Labels": {OWNER_LABEL: owner}}
        with engine_errors("A container cannot be saved as an image"):
            return str(self.api.commit(self.id, conf=config, **name)["Id"])

    def _last_events(self) -> dict[str, dict[str, str]]:
        """The engine's recent events, which are the only record of how a removed container ended."""
        with contextlib.suppress(NotFound):
            self.api.wait(self.id, timeout=30, condition="removed")
        now = datetime.fromisoformat(self.api.info()["SystemTime"]).timestamp()
        events = self.api.events(since=1, until=f"{now:.6f}", filters={"container": self.id}, decode=True)
        return {event["Action"]: event["Actor"]["Attributes"] for event in events}
