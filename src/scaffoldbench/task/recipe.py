"""`Recipe`: the description from which a task's environment is built."""

import re
from pathlib import Path, PurePosixPath
from typing import Self

from pydantic import Field, field_validator

from scaffoldbench.config import Config
from scaffoldbench.files import content_hash
from scaffoldbench.sandbox.backend import BuildOptions
from scaffoldbench.task.dependencies import Dependencies
from scaffoldbench.task.file_tree import tree_hash


class FolderSource(Config):
    """A repository whose files are in a folder on this machine."""

    path: Path

    @property
    def identity(self) -> str:
        return tree_hash(self.path)


class GitSource(Config):
    """A repository at one commit of a git repository."""

    git: str
    commit: str

    @field_validator("commit")
    @classmethod
    def _is_whole(cls, commit: str) -> str:
        if not re.fullmatch(r"[0-9a-f]{40}", commit.lower()):
            raise ValueError("must be a whole commit id of 40 digits. `git rev-parse NAME` prints it.")
        return commit.lower()

    @property
    def identity(self) -> str:
        return self.commit


class SdistSource(Config):
    """A repository unpacked from a Python source distribution."""

    sdist: str
    """`name==version`."""
    sha256: str

    @field_validator("sdist")
    @classmethod
    def _is_pinned(cls, sdist: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]* *== *[\w.!+-]+", sdist):
            raise ValueError("must be `name==version`.")
        return sdist.replace(" ", "")

    @field_validator("sha256")
    @classmethod
    def _is_a_digest(cls, sha256: str) -> str:
        if not re.fullmatch(r"[0-9a-f]{64}", sha256.lower()):
            raise ValueError("must be 64 hexadecimal digits. `sha256sum FILE` prints them.")
        return sha256.lower()

    @property
    def identity(self) -> str:
        return self.sha256


Source = FolderSource | GitSource | SdistSource


class Recipe(Config):
    """The base image, packages, source and set-up commands of an environment."""

    source: Source | None = None
    """`None` when the image already holds the repository, as SWE-bench's do."""
    omit: tuple[str, ...] = ()
    """Files of the source to leave out."""
    seed_patch: bytes = b""
    """Applied to the source before its one commit is made, to plant a bug."""
    image: str | None = None
    dockerfile: Path | None = None
    """With neither this nor `image`, the base is Debian with Python."""
    build: BuildOptions = BuildOptions()
    apt: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    """Packages from the runner's conda channel, such as a compiler. Their programs are put on the PATH."""
    pip: tuple[str, ...] = ()
    """Requirements, installed in a layer that tasks with the same ones share."""
    dependencies: Dependencies | None = None
    manifest_patch: bytes = b""
    """What the task's patches change in the manifests. Dependencies are fetched without it, then with it."""
    setup: tuple[str, ...] = ()
    """Commands run in the repository, with no network, when the environment is built."""
    env: dict[str, str] = Field(default_factory=dict)
    activate: str = ""
    """Shell code run once in each sandbox. Every command inherits what it exports."""
    workdir: str = "/testbed"
    """Empty for the image's own working directory."""

    @field_validator("workdir")
    @classmethod
    def _is_absolute(cls, workdir: str) -> str:
        if workdir and not workdir.startswith("/"):
            raise ValueError("must be an absolute path, such as `/testbed`.")
        return workdir and str(PurePosixPath(workdir))

    @property
    def needs_base(self) -> bool:
        return not (self.image or self.dockerfile)

    @property
    def hash(self) -> str:
        """Of content alone: the same on every machine, wherever the files are."""
        by_content = {"source", "seed_patch", "manifest_patch", "dockerfile"}
        settings = self.model_dump(mode="json", exclude=by_content, exclude_defaults=True)
        patches = self.seed_patch + self.manifest_patch
        return content_hash(settings, self.source and self.source.identity, patches, self.context_hash)

    def for_patches(self, *patches: bytes) -> Self:
        """The recipe that also fetches the dependencies which a task's fix and hidden tests add."""
        changes = self.dependencies.changes_in([self.seed_patch, *patches]) if self.dependencies else b""
        return self.model_copy(update={"manifest_patch": changes})

    @property
    def context_hash(self) -> str | None:
        """Of the Dockerfile and the folder that it is built in."""
        if self.dockerfile is None:
            return None
        return content_hash(self.dockerfile.name, tree_hash(self.dockerfile.parent))
