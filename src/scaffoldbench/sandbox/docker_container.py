"""One Docker container, whose first process is the shell that serves the channel.

Its standard input is attached once. When that connection closes, for whatever reason, the shell exits and the
engine removes the container, so even `kill -9` of the harness leaves none running.
"""

import contextlib
from datetime import datetime
from typing import Any

from docker.errors import DockerException, NotFound
from docker.types import LogConfig, Mount, Ulimit

from scaffoldbench.errors import InfraError
from scaffoldbench.sandbox.backend import SHELL, TMPDIR, LaunchOptions, Stream
from scaffoldbench.sandbox.docker_engine import OWNER_LABEL, Engine, EngineStream, engine_errors
from scaffoldbench.sandbox.docker_images import REPOSITORY
from scaffoldbench.sandbox.settings import SandboxSettings

_NETWORK_MODES = {"off": "none", "on": "default", "host": "host"}


def _host_config(engine: Engine, settings: SandboxSettings, launch: LaunchOptions) -> Any:
    return engine.api.create_host_config(
        auto_remove=True,
        network_mode=_NETWORK_MODES[launch.network],
        cpu_shares=256 if launch.background else None,  # a quarter of the usual weight
        mounts=[Mount(m.path, m.source, read_only=not m.writable, no_copy=True) for m in launch.mounts],
        cap_add=list(launch.capabilities),
        init=False,  # the shell must be process 1, which nothing inside can kill
        log_config=LogConfig(type="none"),
        **(_limits(engine, settings) if launch.limited else {}),
    )


def _limits(engine: Engine, settings: SandboxSettings) -> dict[str, Any]:
    can_limit_cpus = engine.info.get("CpuCfsQuota", True)
    return {
        "mem_limit": int(settings.memory),
        "memswap_limit": int(settings.memory),
        "nano_cpus": int(min(settings.cpus, engine.info["NCPU"]) * 1e9) if can_limit_cpus else None,
        "pids_limit": settings.pids,
        "ulimits": [
            Ulimit(name="core", soft=0, hard=0),
            Ulimit(name="fsize", soft=int(settings.disk), hard=int(settings.disk)),
        ],
        "cap_drop": ["MKNOD", "NET_RAW"],
        "security_opt": ["no-new-privileges"],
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
        self._engine = engine
        self._api = engine.api
        self._owner = owner
        with engine_errors("A container cannot be created"):
            self.workdir: str = (
                launch.workdir or self._api.inspect_image(launch.image)["Config"].get("WorkingDir") or "/"
            )
            self.id: str = self._api.create_container(
                launch.image,
                list(SHELL),
                entrypoint=[""],
                user="0",
                hostname="localhost" if launch.network == "off" else None,  # or its name would not resolve
                stdin_open=True,
                labels={OWNER_LABEL: owner},
                healthcheck={"test": ["NONE"]},
                use_config_proxy=False,  # a proxy's address may hold a password
                environment=launch.env,
                platform=platform,
                host_config=_host_config(engine, settings, launch),
            )["Id"]
        try:
            with engine_errors("A container cannot be started (its image needs bash)"):
                streams = dict.fromkeys(("stdin", "stdout", "stderr", "stream"), 1)
                self.stream: Stream = EngineStream(self._api.attach_socket(self.id, streams))
                self._api.start(self.id)
        except BaseException:
            self.remove()
            raise

    def connect(self) -> Stream:
        with engine_errors("A process cannot be started in the container"):
            execution = self._api.exec_create(self.id, list(SHELL), stdin=True)
            return EngineStream(self._api.exec_start(execution, socket=True))

    def failed_from_inside(self, *, ended: bool) -> bool:
        try:
            if not ended:
                return bool(self._api.inspect_container(self.id)["State"]["Status"] == "running")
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
            found = self._api.containers(size=True, filters={"id": self.id})
        return int(found[0].get("SizeRw", 0)) if found else 0

    def save(self, key: str, *, packages: bool = False) -> str:
        return self._commit(owner="", repository=REPOSITORY, tag=key)

    def snapshot(self) -> str:
        return self._commit(owner=self._owner)

    def remove(self) -> None:
        with contextlib.suppress(InfraError):  # it removes itself, and the backend checks on closing
            self._engine.remove_container(self.id)

    def _commit(self, *, owner: str, **name: str) -> str:
        config = {"Cmd": ["bash"], "Labels": {OWNER_LABEL: owner}}
        with engine_errors("A container cannot be saved as an image"):
            return str(self._api.commit(self.id, conf=config, **name)["Id"])

    def _last_events(self) -> dict[str, dict[str, str]]:
        """The engine's recent events, which are the only record of how a removed container ended."""
        with contextlib.suppress(NotFound):
            self._api.wait(self.id, timeout=30, condition="removed")
        now = datetime.fromisoformat(self._api.info()["SystemTime"]).timestamp()
        events = self._api.events(since=1, until=f"{now:.6f}", filters={"container": self.id}, decode=True)
        return {event["Action"]: event["Actor"]["Attributes"] for event in events}
