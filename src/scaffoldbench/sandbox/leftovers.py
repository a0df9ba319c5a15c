"""Removing what dead runs left behind, and nothing else."""

from dataclasses import dataclass, field
from pathlib import Path

from scaffoldbench.errors import InfraError
from scaffoldbench.sandbox.owner import Owner


@dataclass
class Cleaned:
    runs: int = 0
    containers: int = 0
    snapshots: int = 0
    out_of_reach: list[str] = field(default_factory=list)
    """For each dead run that could not be cleaned up after, why."""


def clean(*, started_in: Path | None = None) -> Cleaned:
    cleaned = Cleaned()
    for owner in Owner.dead():
        if started_in and owner.note("cwd") != str(started_in):
            continue
        try:
            containers, snapshots = _sweep(owner)
        except InfraError as error:
            cleaned.out_of_reach.append(str(error))
            continue
        owner.leave()
        cleaned.runs += 1
        cleaned.containers += containers
        cleaned.snapshots += snapshots
    return cleaned


def _sweep(owner: Owner) -> tuple[int, int]:
    if (its_engine := owner.note("engine")) is None:
        return 0, 0
    from scaffoldbench.sandbox.engine import Engine

    engine = Engine()
    with engine.api:
        if engine.id != its_engine:
            raise InfraError(
                f"It ran on another Docker engine, `{its_engine}`. Point DOCKER_HOST at that one"
            )
        return engine.sweep(owner)
