"""Reading a runner's file, which says where trials execute."""

import os
from pathlib import Path

from pydantic import Field

from scaffoldbench import lookup
from scaffoldbench.config import Config, load_toml
from scaffoldbench.sandbox.settings import SandboxSettings

MAX_WORKERS = 1024


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class DaskSettings(Config):
    """A runner's `[dask]` table."""

    scheduler: str
    """Its address, such as `tls://10.0.0.5:8786`."""
    tls_ca_file: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    wait_seconds: float = Field(default=60, gt=0)
    """How long to wait for the scheduler, and for a worker when there is none."""


class RunnerSettings(Config):
    """The keys of a runner's file."""

    description: str = ""
    workers: int = Field(default=4, gt=0, le=MAX_WORKERS)
    """Agents at work at once. They mostly wait for the model, so this can far exceed the cores."""
    graders: int = Field(default_factory=usable_cores, gt=0, le=MAX_WORKERS)
    """Test runs at once, on each machine. More than it has cores can make a sound test time out."""
    retries: int = Field(default=3, ge=0)
    """Further tries after an infrastructure fault."""
    retry_seconds: float = Field(default=2, ge=0)
    """The pause before the first retry. Each later one is four times the last."""
    reuse_verdicts: bool = True
    """Grade identical patches to one task once."""
    check_unsolved: bool = True
    """Run the gold fix of a task that no trial solved. If it fails too, those trials do not count."""
    sandbox: SandboxSettings = Field(default_factory=SandboxSettings)
    dask: DaskSettings | None = None


def load_runner(name: str | None) -> RunnerSettings:
    return load_toml(RunnerSettings, lookup.find("runners", name or "auto"))
