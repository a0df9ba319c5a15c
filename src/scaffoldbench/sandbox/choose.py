"""Which kind of sandbox a run gets."""

from scaffoldbench.sandbox.backend import Backend, Progress
from scaffoldbench.sandbox.local import LocalBackend
from scaffoldbench.sandbox.settings import SandboxSettings


def choose_backend(settings: SandboxSettings, progress: Progress, *, needs_base: bool) -> Backend:
    return LocalBackend(settings)
