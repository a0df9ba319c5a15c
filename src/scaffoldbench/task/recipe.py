"""How a task's environment is made."""

from pathlib import Path

from pydantic import Field

from scaffoldbench.config import Config
from scaffoldbench.files import content_hash


class FolderSource(Config):
    path: Path


class GitSource(Config):
    git: str
    commit: str


class SdistSource(Config):
    sdist: str
    """`name==version`."""
    sha256: str


Source = FolderSource | GitSource | SdistSource


class Recipe(Config):
    source: Source | None = None
    """`None` when the image already holds the repository, as SWE-bench's do."""
    seed_patch: bytes = b""
    """Applied to the source before its one commit is made, to plant a bug."""
    image: str | None = None
    dockerfile: Path | None = None
    """With neither this nor `image`, the base is Debian with Python."""
    apt: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()
    """Requirements, installed in a layer that tasks with the same ones share."""
    setup: tuple[str, ...] = ()
    """Commands run in the repository, with no network, when the environment is built."""
    env: dict[str, str] = Field(default_factory=dict)
    activate: str = ""
    """Shell code run once in each sandbox. Every command inherits what it exports."""
    workdir: str = "/testbed"

    @property
    def hash(self) -> str:
        settings = self.model_dump(mode="json", exclude={"seed_patch"}, exclude_defaults=True)
        return content_hash(settings, self.seed_patch)
