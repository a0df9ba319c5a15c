"""Pulls and builds Docker images, and removes pulled ones to stay within a disk budget."""

import contextlib
import re
import threading
import time
from pathlib import Path
from typing import Any

from docker.auth import INDEX_NAME, split_repo_name
from docker.errors import APIError, NotFound
from docker.utils import parse_repository_tag

from scaffoldbench.errors import InfraError, Interrupted
from scaffoldbench.sandbox import buildkit
from scaffoldbench.sandbox.backend import BuildOptions, ProgressCallback
from scaffoldbench.sandbox.docker_engine import Engine, engine_errors
from scaffoldbench.sandbox.image_uses import ImageUse, note_use
from scaffoldbench.sandbox.locks import locked
from scaffoldbench.sandbox.settings import SandboxSettings

REPOSITORY = "scaffoldbench-env"
RETRY_SECONDS = (1.0, 4.0, 15.0, 60.0)
RATE_LIMIT_SECONDS = (15.0, 60.0, *[300.0] * 72)
"""Docker Hub counts pulls over six hours."""
PROGRESS_SECONDS = 5.0
FALLBACK_PLATFORM = "linux/amd64"
"""Most benchmarks publish images only for this platform. An ARM engine emulates it."""

# The classic store passes on the registry's error code, and the containerd store its HTTP status.
_RATE_LIMIT = re.compile(r"toomanyrequests|too many requests|rate limit", re.IGNORECASE)
_NO_ACCESS = re.compile(r"denied|unauthorized|403 forbidden|no basic auth", re.IGNORECASE)
_PERMANENT = re.compile(
    r"not found|manifest unknown|no matching manifest|invalid reference|no space left", re.IGNORECASE
)


class Images:
    """The images that one run pulls and builds. Thread-safe."""

    def __init__(self, engine: Engine, settings: SandboxSettings, progress: ProgressCallback) -> None:
        self._engine = engine
        self._settings = settings
        self._progress = progress
        self._cancelled = threading.Event()
        self._lock = threading.Lock()
        self._pulled: dict[str, tuple[set[str], int]] = {}
        """The names and size of each image that this run pulled."""
        self._finished: dict[str, list[str]] = {}
        """The pulled images that the run no longer needs, each with the images built on it."""

    def inspect(self, name: str) -> dict[str, Any] | None:
        with engine_errors(f"The image {name} cannot be looked up"):
            try:
                return dict(self._engine.api.inspect_image(name))
            except NotFound:
                return None

    def find(self, key: str) -> str | None:
        image = self.inspect(f"{REPOSITORY}:{key}")
        return image["Id"] if image else None

    def pull(self, name: str, *, retry: bool = True) -> str:
        """Pull the image if it is missing, and return its id, which unlike a tag cannot be reassigned."""
        with locked(f"pull {name}"):
            image, wanted = self.inspect(name), self._settings.platform
            if not image or (wanted and not wanted.startswith(platform_of(image))):
                self._pull_with_retries(name, retry=retry)
                if not (image := self.inspect(name)):
                    raise InfraError(f"The image {name} was pulled, but the engine does not have it.")
                note_use(ImageUse(image=image["Id"], pulled_as=name))
                size = self._size_on_disk(image)
                with self._lock:
                    self._pulled.setdefault(image["Id"], (set(), size))[0].add(name)
        with self._lock:
            self._finished.pop(image["Id"], None)
        return str(image["Id"])

    def build(self, dockerfile: Path, key: str, options: BuildOptions) -> str:
        with locked(key):
            if image := self.find(key):
                return image
            self._progress(f"Building {dockerfile}")
            context, tag = dockerfile.parent, f"{REPOSITORY}:{key}"
            needs_buildkit = buildkit.needs_buildkit(file := context / (options.file or dockerfile.name))
            if needs_buildkit and buildkit.is_installed():
                buildkit.build(file, context, tag, options, self._settings, self._cancelled)
            else:
                self._build_classic(dockerfile, tag, options, hint=f"\n{buildkit.MISSING}" * needs_buildkit)
            if image := self.find(key):
                return image
        raise InfraError(f"{dockerfile} cannot be built: the engine stopped answering.")

    def _build_classic(self, dockerfile: Path, tag: str, options: BuildOptions, *, hint: str) -> None:
        cancelled, log = self._cancelled, ""
        with engine_errors(f"{dockerfile} cannot be built", hint):
            for event in self._engine.api.build(
                path=str(dockerfile.parent),
                dockerfile=options.file or dockerfile.name,
                buildargs=dict(options.args),
                target=options.target or None,
                tag=tag,
                platform=self._settings.platform,
                network_mode="host",  # works on an engine with no bridge, and behind a local proxy
                timeout=self._settings.build_timeout,
                rm=True,
                forcerm=True,
                decode=True,
            ):
                log = (log + event.get("stream", ""))[-3000:]
                if "error" in event:
                    raise InfraError(f"{dockerfile} cannot be built:\n{log}{event['error']}{hint}")
                if cancelled.is_set():
                    raise Interrupted("The build was cancelled.")

    def cancel(self) -> None:
        """Stop the pulls and builds that are under way."""
        cancelled, self._cancelled = self._cancelled, threading.Event()
        cancelled.set()

    def release(self, layers: list[str], *, keep: set[str]) -> None:
        with self._lock:
            if layers[0] in self._pulled and layers[0] not in keep:
                self._finished[layers[0]] = layers[1:]
        self.trim()

    def trim(self) -> None:
        """Remove finished images, oldest first, until the run's pulls fit the budget. Never by force."""
        budget = self._settings.image_budget_gb
        with self._lock:
            for image, built_on_it in list(self._finished.items()):
                if budget is None or sum(size for _, size in self._pulled.values()) <= budget * 1e9:
                    return
                names = sorted(self._pulled[image][0])
                try:
                    for name in [*reversed(built_on_it), *names]:
                        with contextlib.suppress(NotFound):
                            self._engine.api.remove_image(name)
                except (APIError, OSError):  # in use, or the engine is down: try again next time
                    continue
                del self._finished[image], self._pulled[image]
                self._progress(f"Removed {', '.join(names)}, to keep within {budget:g} GB")

    def _size_on_disk(self, image: dict[str, Any]) -> int:
        """Under the containerd store, inspecting gives only the compressed size. The list has the whole."""
        if self._settings.image_budget_gb is None:  # listing can be slow
            return int(image["Size"])
        with engine_errors("The images cannot be listed"):
            listed = self._engine.api.images(next(iter(image["RepoTags"] or ()), None))
        return int(next((each for each in listed if each["Id"] == image["Id"]), image)["Size"])

    def _pull_with_retries(self, name: str, *, retry: bool) -> None:
        cancelled, platform = self._cancelled, self._settings.platform
        after_fault, after_limit = iter(RETRY_SECONDS * retry), iter(RATE_LIMIT_SECONDS * retry)
        self._progress(f"Pulling {name}")
        while True:
            try:
                return self._pull_once(name, platform, cancelled)
            except InfraError as error:
                problem, reason = str(error).rstrip("."), str(error).replace(name, "")
                if "no matching manifest" in reason and not platform:
                    platform = FALLBACK_PLATFORM
                    self._progress(f"{name} does not exist for {self._engine.platform}: pulling {platform}")
                    continue
                if _RATE_LIMIT.search(reason):
                    problem += f". That is the registry's rate limit. To raise it, run {_login(name)}"
                    delay = next(after_limit, None)
                elif _NO_ACCESS.search(reason):
                    problem += f". Check the name, and if the image is private, run {_login(name)}"
                    delay = None
                else:
                    delay = None if _PERMANENT.search(reason) else next(after_fault, None)
                if delay is None:
                    raise InfraError(problem) from error
                self._progress(f"{problem}. Trying again in {delay:g} s")
            if cancelled.wait(delay):
                raise Interrupted("The pull was cancelled.")
            with engine_errors("Docker's configuration cannot be read"):
                self._engine.api.reload_config()  # the user may have logged in meanwhile

    def _pull_once(self, name: str, platform: str | None, cancelled: threading.Event) -> None:
        failure = f"The image {name} cannot be pulled"
        repository, tag = parse_repository_tag(name)
        layers: dict[str, tuple[int, int]] = {}
        reported = time.monotonic()
        with engine_errors(failure):
            for event in self._engine.api.pull(repository, tag, stream=True, decode=True, platform=platform):
                if "error" in event:
                    raise InfraError(f"{failure}: {event['error']}")
                if cancelled.is_set():
                    raise Interrupted("The pull was cancelled.")
                if event.get("status") == "Downloading" and "total" in (detail := event["progressDetail"]):
                    layers[event["id"]] = detail.get("current", 0), detail["total"]
                if layers and time.monotonic() - reported >= PROGRESS_SECONDS:
                    done, total = map(sum, zip(*layers.values(), strict=True))
                    self._progress(f"Pulling {name}: {done / 1e6:,.0f} of {total / 1e6:,.0f} MB")
                    reported = time.monotonic()


def platform_of(image: dict[str, Any]) -> str:
    return f"{image['Os']}/{image['Architecture']}"


def _login(name: str) -> str:
    registry = split_repo_name(name)[0]
    return "`docker login`" if registry == INDEX_NAME else f"`docker login {registry}`"
