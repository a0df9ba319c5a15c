"""Reading what `tasks carve` is given: a git repository, a plain folder, or a release's sdist."""

import hashlib
import os
import re
import subprocess
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path

from scaffoldbench.authoring.git import git
from scaffoldbench.authoring.git_history import Repository, Tree
from scaffoldbench.authoring.output import name_in_ids
from scaffoldbench.config import validate
from scaffoldbench.errors import InputError
from scaffoldbench.files import cache_dir, expand_home, write_atomically
from scaffoldbench.task.fetch_source import git_environment, source_files
from scaffoldbench.task.file_tree import entries, write_tree
from scaffoldbench.task.pypi import PackageIndex
from scaffoldbench.task.recipe import FolderSource, GitSource, SdistSource, Source


@dataclass(frozen=True)
class Project:
    """The code to carve."""

    name: str
    source: Source
    files: dict[str, bytes]
    tree: Tree
    """The same files, as ecosystems read them."""
    day: date
    """Its dependencies are pinned to this date."""
    note: str = ""


def open_project(given: str, revision: str | None, out: Path, scratch: Path) -> Project:
    """`scratch` is an empty folder, which must last as long as the project is used."""
    path = Path(expand_home(given))
    if path.is_dir() and (
        (path / ".git").exists() or ((path / "objects").is_dir() and (path / "HEAD").exists())
    ):
        repository = Repository(path)
        commit = next(repository.history(revision or "HEAD", None))
        source = GitSource(git=str(repository.path), commit=commit.id)
        tree, note = Tree(repository, commit.id), ""
        if not revision and (path / ".git").exists() and git(path, "status", "--porcelain", "-uno"):
            note = f"{given} has uncommitted changes. The tasks are made from its last commit, without them."
        return Project(name_in_ids(repository.name), source, _files(source), tree, commit.day, note)
    if not (path.is_dir() or "==" in given):
        raise InputError(
            f"{given}: no such folder. Give a folder on this machine, or a release as name==version."
        )
    if revision:
        raise InputError(f"{given} is not the root of a git repository. Leave out --rev.")
    if path.is_dir():
        folder, copy = path.resolve(), scratch / "copy"
        write_tree((e for e in entries(folder) if out.resolve() not in (folder / e.name).parents), copy)
        return _without_history(folder.name, "0.1", FolderSource(path=copy), scratch)
    sdist = _pinned_sdist(given)
    name, version = sdist.sdist.split("==")
    return _without_history(name, version, sdist, scratch)


def _pinned_sdist(requirement: str) -> SdistSource:
    requirement = validate(SdistSource, {"sdist": requirement, "sha256": "0" * 64}, "REPO").sdist
    archive = PackageIndex.configured().download(requirement, None)
    source = SdistSource(sdist=requirement, sha256=hashlib.sha256(archive).hexdigest())
    write_atomically(cache_dir("sources") / source.identity, archive)
    return source


def _without_history(name: str, version: str, source: Source, scratch: Path) -> Project:
    folder = scratch / "repository"
    write_tree(source_files(source), folder)
    env = git_environment() | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    author = ("-c", "user.name=scaffoldbench", "-c", "user.email=scaffoldbench@localhost")
    tag = re.sub(r"[^\w.]|\.\.+", "_", version).strip(".")
    for command in (
        ["init"],
        ["add", "--force", "."],
        ["commit", "--allow-empty", "-m", "."],
        ["tag", f"v{tag}"],
    ):
        subprocess.run(["git", *author, *command], cwd=folder, env=env, capture_output=True, check=True)
    return Project(
        name_in_ids(name), source, _files(source), Tree(Repository(folder), "HEAD"), datetime.now(UTC).date()
    )


def _files(source: Source) -> dict[str, bytes]:
    return {entry.name: entry.content for entry in source_files(source) if not entry.link}
