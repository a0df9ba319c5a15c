"""Turns a task's recipe into an image, and starts sandboxes from it, with either backend."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol, Self, runtime_checkable
from weakref import WeakKeyDictionary

from scaffoldbench.sandbox.backend import Backend, LaunchOptions, ProgressCallback
from scaffoldbench.sandbox.backend_selection import choose_backend
from scaffoldbench.sandbox.image_uses import ImageUse, note_use
from scaffoldbench.sandbox.pool import Pool
from scaffoldbench.sandbox.project import Containers, Project
from scaffoldbench.sandbox.protocol import Sandbox
from scaffoldbench.sandbox.settings import SandboxSettings
from scaffoldbench.sandbox.shell_sandbox import ShellSandbox
from scaffoldbench.task.agent_installer import AgentInstaller, AgentRecipe, InstalledAgent
from scaffoldbench.task.image_builder import Builder
from scaffoldbench.task.recipe import Recipe


class Environment(Protocol):
    """A built image or a snapshot, from which sandboxes are started."""

    @property
    def id(self) -> str:
        """For Docker, the image's id."""

    def start(self, *, network: bool = False, background: bool = False) -> Sandbox:
        """Start a fresh sandbox. A `background` container has a lower CPU priority."""

    def discard(self) -> None:
        """Remove a snapshot. Sandboxes that were started from it carry on."""


class ProjectEnvironment(Environment, Protocol):
    """What every built-in environment can do besides, for tasks that have several images or containers."""

    def sibling(self, recipe: Recipe) -> "ProjectEnvironment":
        """Another environment on the same machine."""

    def start_project(
        self, project: Project, *, network: bool, background: bool
    ) -> tuple[Sandbox, Containers]:
        """Start a sandbox as the project's main service. `Containers.start_services` starts the rest."""


@runtime_checkable
class _StartsTests(Protocol):
    def start_tests(self, *, network: bool, official: bool) -> Sandbox: ...


def start_tests(environment: Environment, *, network: bool, official: bool) -> Sandbox:
    """A sandbox for grading. An `official` one has no limit that the official SWE-bench harness lacks."""
    if isinstance(environment, _StartsTests):
        return environment.start_tests(network=network, official=official)
    return environment.start(network=network)  # a user's wrapper has only the public methods


@dataclass(frozen=True)
class _Image:
    id: str
    recipe: Recipe
    _environments: "Environments" = field(repr=False)
    _is_snapshot: bool = False
    _agent: InstalledAgent = field(default_factory=InstalledAgent)

    def start(self, *, network: bool = False, background: bool = False) -> Sandbox:
        return self._environments._start(self, replace(self._launch(network), background=background))

    def start_tests(self, *, network: bool, official: bool) -> Sandbox:
        settings = self._environments._settings
        limited, capabilities = settings.grading_limits or not official, settings.grading_capabilities
        launch = replace(self._launch(network), limited=limited, capabilities=capabilities)
        return self._environments._start(self, launch)

    def sibling(self, recipe: Recipe) -> "_Image":
        return self._environments._prepare(recipe)

    def start_project(
        self, project: Project, *, network: bool, background: bool
    ) -> tuple[Sandbox, Containers]:
        from scaffoldbench.sandbox.docker_project import DockerProject

        launch = replace(self._launch(network), project=project, background=background)
        sandbox = self._environments._start(self, launch)
        return sandbox, DockerProject(sandbox, project, online=network)

    def discard(self) -> None:
        if self._is_snapshot:
            self._environments.backend.discard(self.id)

    def _launch(self, network: bool) -> LaunchOptions:
        env, mounts = self.recipe.env | self._agent.env, self._agent.mounts
        return LaunchOptions(self.id, self.recipe.workdir, env, "on" if network else "off", mounts=mounts)


class Environments:
    """Prepares a run's environments. Thread-safe. Closing it removes all its sandboxes and snapshots."""

    def __init__(self, backend: Backend, settings: SandboxSettings, progress: ProgressCallback) -> None:
        self.backend = backend
        self._settings = settings
        self._pool = Pool(backend, disk_limit=settings.disk)
        self._builder = Builder(backend, self._pool, progress, settings)
        self._installer = AgentInstaller(backend, self._pool, self._builder, settings, progress)
        self._layers: dict[str, list[str]] = {}
        self._prepared: dict[str, _Image] = {}
        self._preparing: dict[str, threading.Lock] = {}
        self._origins: WeakKeyDictionary[Sandbox, _Image] = WeakKeyDictionary()

    @classmethod
    def open(
        cls,
        settings: SandboxSettings,
        *,
        progress: ProgressCallback = lambda _: None,
        recipes: Iterable[Recipe] | None = None,
    ) -> Self:
        """Choose a backend. With `recipes`, the base image is built only if one of them needs it."""
        needs_base = recipes is None or any(recipe.needs_base for recipe in recipes)
        return cls(choose_backend(settings, progress, needs_base=needs_base), settings, progress)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def kind(self) -> Literal["docker", "local"]:
        return self.backend.kind

    @property
    def isolated(self) -> bool:
        return self.backend.isolated

    @property
    def description(self) -> str:
        return self.backend.description

    def prepare(self, recipe: Recipe) -> Environment:
        """Pull or build its image, unless that is cached. Calls for different recipes run side by side."""
        return self._prepare(recipe)

    def with_agent(self, environment: Environment, agent: AgentRecipe) -> Environment:
        """The same environment, whose sandboxes also have the agent's files. Installs them if needed."""
        assert isinstance(environment, _Image)
        return replace(environment, _agent=self._installer.install(agent))

    def release(self, *recipes: Recipe) -> None:
        """Mark a task's recipes as no longer needed, so that their images can go to meet the disk budget."""
        if self._settings.image_budget_gb is None:
            return
        released = [(recipe, self._layers.pop(repr(recipe), [])) for recipe in recipes]
        keep = {image for kept in [*self._layers.values()] for image in kept}
        # A Dockerfile that starts from a pulled image would keep that on the disk.
        built = [image for recipe, layers in released if recipe.dockerfile for image in layers]
        for recipe, layers in released:
            if layers:
                self._prepared.pop(repr(recipe), None)
                self._pool.finish_removals()
                self.backend.release([*layers, *(i for i in built if i not in {*keep, *layers})], keep=keep)

    def snapshot(self, sandbox: Sandbox) -> Environment:
        """The sandbox's files as they are now, `tmpdir` included. Its processes are not kept."""
        assert isinstance(sandbox, ShellSandbox)
        return replace(self._origins[sandbox], id=sandbox.snapshot(), _is_snapshot=True)

    def close_sandboxes(self) -> None:
        self._pool.close_sandboxes()

    def close(self) -> None:
        self._pool.close()
        self.backend.close()

    def _prepare(self, recipe: Recipe) -> _Image:
        name = repr(recipe)
        with self._preparing.setdefault(name, threading.Lock()):
            image = self._prepared.get(name)
            if not (image and self.backend.has(image.id)):
                base = self._base(recipe)
                self._layers[name] = [base]  # mark it in use, so that `release` keeps it
                layers = self._layers[name] = self._builder.build(recipe, base)
                image = self._prepared[name] = _Image(layers[-1], recipe, self)
                note_use(ImageUse(image=image.id, below=tuple(layers[:-1])))
            return image

    def _base(self, recipe: Recipe) -> str:
        if recipe.dockerfile:
            return self.backend.build(recipe.dockerfile, str(recipe.context_hash), recipe.build)
        return self.backend.pull(recipe.image) if recipe.image else self.backend.base()

    def _start(self, image: _Image, launch: LaunchOptions) -> ShellSandbox:
        sandbox = self._pool.start(launch, activate=image.recipe.activate)
        self._origins[sandbox] = image
        return sandbox
