"""Which kind of sandbox a run gets."""

from pathlib import Path

from scaffoldbench.errors import InfraError
from scaffoldbench.sandbox.backend import Backend, Progress
from scaffoldbench.sandbox.leftovers import clean
from scaffoldbench.sandbox.local import LocalBackend
from scaffoldbench.sandbox.settings import SandboxSettings


def choose_backend(settings: SandboxSettings, progress: Progress, *, needs_base: bool) -> Backend:
    clean(started_in=Path.cwd())  # so that resuming after a crash leaves nothing of it
    if settings.kind == "local":
        return LocalBackend(settings)
    try:
        return _docker(settings, progress, needs_base=needs_base and settings.kind == "auto")
    except InfraError as error:
        if settings.kind == "docker":
            raise InfraError(f"{error}. `scaffoldbench doctor` says what is missing.") from error
        summary, _, details = str(error).partition("\n")
        if details:
            progress(details)
        local = LocalBackend(settings)
        local.description += f" ({summary.rstrip('.')})"
        return local


def _docker(settings: SandboxSettings, progress: Progress, *, needs_base: bool) -> Backend:
    from scaffoldbench.sandbox.docker import DockerBackend

    backend = DockerBackend(settings, progress)
    try:
        if needs_base:
            backend.base()
    except BaseException:
        backend.close()
        raise
    return backend
