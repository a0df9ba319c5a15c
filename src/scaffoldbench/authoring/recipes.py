"""The options that `tasks mine` and `tasks carve` share, and adding them to a detected environment."""

import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import date
from pathlib import Path

from scaffoldbench.authoring.ecosystems.python import INSTALL
from scaffoldbench.authoring.ecosystems.python_pins import Pins, Resolver
from scaffoldbench.config import Config
from scaffoldbench.errors import InputError, Interrupted
from scaffoldbench.sandbox.backend import ProgressCallback
from scaffoldbench.sandbox.settings import SandboxSettings
from scaffoldbench.task.environment import Environments
from scaffoldbench.task.recipe import Recipe, Source

_ASK_PYTHON = "python3 -c 'import os, sys; print(*sys.version_info[:2], os.uname().machine)'"


class BuildSettings(Config):
    """How the user asks for a project to be built and tested."""

    image: str | None = None
    dockerfile: Path | None = None
    apt: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()
    test_command: str | None = None
    timeout: float = 600

    @property
    def base(self) -> Recipe:
        """The recipe that every task's environment is built on."""
        return Recipe(image=self.image, dockerfile=self.dockerfile, apt=self.apt)

    @property
    def detects_environment(self) -> bool:
        """Whether to detect the dependencies. Not if the user gave both an image and a test command."""
        return self.base.needs_base or not self.test_command

    def check(self, repository: Path, out: Path) -> None:
        if self.image and self.dockerfile:
            raise InputError("Both --image and --dockerfile are given. Keep one.")
        if self.dockerfile and any(
            p.is_relative_to(self.dockerfile.parent) for p in (repository, out.resolve())
        ):
            raise InputError(
                f"{self.dockerfile}: its folder holds the repository or the tasks, so the image could hold "
                "the fixes. Move it to a folder of its own, with only the files that it copies."
            )


class RecipeMaker:
    """Adds the user's options to a detected environment, and pins its requirements. Thread-safe."""

    def __init__(self, settings: BuildSettings, environments: Environments) -> None:
        self._settings = settings
        self._environments = environments
        self._resolver: Resolver | None = None
        self._lock = threading.Lock()

    def completed(self, detected: Recipe, source: Source, day: date) -> tuple[Recipe, str]:
        """The recipe, and a warning if its requirements could not be pinned to that day."""
        settings = self._settings
        pins = self._pins((*detected.pip, *settings.pip), day) if detected.pip else Pins(settings.pip)
        if not settings.base.needs_base:  # the user's image has the toolchain, and may guard its Python
            setup = (f"PIP_BREAK_SYSTEM_PACKAGES=1 {s}" if INSTALL in s else s for s in detected.setup)
            detected = detected.model_copy(update={"apt": (), "conda": (), "setup": tuple(setup)})
        options = {
            "source": source,
            "image": settings.image,
            "dockerfile": settings.dockerfile,
            "apt": tuple(dict.fromkeys((*detected.apt, *settings.apt))),
            "pip": pins.requirements,
            "setup": (*detected.setup, *settings.setup),
        }
        return detected.model_copy(update=options), pins.note

    def _pins(self, requirements: tuple[str, ...], day: date) -> Pins:
        with self._lock:
            self._resolver = self._resolver or self._new_resolver()
            return self._resolver.pin(requirements, day)

    def _new_resolver(self) -> Resolver:
        with closing(self._environments.prepare(self._settings.base).start()) as sandbox:
            answer = sandbox.run(_ASK_PYTHON, timeout=120)
        if not answer.ok:
            raise InputError("The image has no python3. Name one that has, or give --test-command too.")
        major, minor, machine = answer.text.split()[-3:]
        return Resolver((int(major), int(minor)), machine)


@contextmanager
def sandboxes_for_authoring(
    sandbox: SandboxSettings, base: Recipe, progress: ProgressCallback
) -> Iterator[Environments]:
    """Isolated sandboxes, for work that Ctrl-C or SIGTERM may interrupt and the same command resumes."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a CI job's timeout ends it as Ctrl-C does
    try:
        with Environments.open(sandbox, progress=progress, recipes=[base]) as environments:
            if not (environments.isolated or sandbox.allow_unisolated):
                raise InputError(
                    "This runs the repository's code, and nothing isolates it. Start Docker or install "
                    "bubblewrap, or accept the risk with `allow_unisolated = true` under [sandbox] in a "
                    "runner's file."
                )
            progress(f"Sandbox: {environments.description}")
            yield environments
    except KeyboardInterrupt:
        raise Interrupted("Interrupted. The same command resumes.") from None
