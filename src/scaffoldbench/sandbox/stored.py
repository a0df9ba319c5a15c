"""Lists what scaffoldbench keeps on the disk between runs: images, agents' volumes and cached files."""

import subprocess
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from docker.auth import INDEX_NAME
from docker.errors import NotFound

from scaffoldbench.files import cache_dir, own_cache_dir
from scaffoldbench.sandbox.docker_engine import OWNER_LABEL, Engine, engine_errors
from scaffoldbench.sandbox.docker_images import REPOSITORY
from scaffoldbench.sandbox.image_uses import ImageUse
from scaffoldbench.sandbox.owner import remove_tree

AGENTS = "installed agents"

# The cache's other entries are small, and hold the state of runs and the refreshed prices.
_DOWNLOADS = {
    "sources": "tasks' sources",
    "suites": "suites from git",
    "navigation": "repo maps and embeddings",
    "run-lists": "lists of runs",
    "checks": "logs of `tasks check`",
    "uv": "package metadata for mining",
    "peers": "the benchmark's peers",
}


@dataclass(frozen=True)
class Stored:
    """One thing on the disk that can be made or downloaded again."""

    id: str
    size: int
    """In bytes, without the images that it is built on."""
    remove: Callable[[], object]
    label: str = ""
    """Empty for an image, which is known by its tasks."""
    parent: str = ""
    made_at: float = 0
    in_use: bool = False
    """By a container."""


def docker_items(engine: Engine, uses: Sequence[ImageUse]) -> Iterator[Stored]:
    """The images that scaffoldbench built or pulled, and the volumes of installed agents."""
    with engine_errors("The engine's disk usage cannot be listed"):
        usage = engine.api.df()
        images = {image["Id"]: image for image in engine.api.images(all=True)}
    busy = {container["ImageID"] for container in usage["Containers"] or ()}
    pulled = {use.image for use in uses if use.pulled_as}
    # The containerd store lists no parents.
    parents = _noted_parents(uses) | {key: parent for key, i in images.items() if (parent := i["ParentId"])}
    names = {key: _our_names(image, uses if key in pulled else ()) for key, image in images.items()}
    for key in filter(names.get, images):
        below = parents.get(key, "")
        while below in images and not (images[below]["RepoTags"] or names[below]):  # a Dockerfile's steps
            below = parents.get(below, "")
        size = max(0, images[key]["Size"] - (images[below]["Size"] if below in images else 0))
        remove = partial(_remove_image, engine, names[key])
        yield Stored(key, size, remove, parent=below, made_at=images[key]["Created"], in_use=key in busy)
    for volume in usage["Volumes"] or ():
        if (volume.get("Labels") or {}).get(OWNER_LABEL) == "":
            data, remove = volume["UsageData"], partial(_remove_volume, engine, volume["Name"])
            yield Stored(volume["Name"], max(0, data["Size"]), remove, AGENTS, in_use=data["RefCount"] > 0)


def local_items(uses: Sequence[ImageUse]) -> Iterator[Stored]:
    """The images and the agents of the local sandbox."""
    parents = _noted_parents(uses)
    parts: dict[str, list[Path]] = {}
    for folder in _entries("environments"):
        parts.setdefault(folder.name.partition("-")[0], []).append(folder)  # an image, and what it shares
    for key, folders in parts.items():
        yield replace(_folders(key, folders), parent=parents.get(key, ""))
    for folder in _entries("volumes"):
        yield replace(_folders(str(folder), [folder]), label=AGENTS)


def cache_items() -> Iterator[Stored]:
    for name, label in _DOWNLOADS.items():
        if _entries(name):
            yield replace(_folders(name, [cache_dir(name)]), label=f"cache: {label}")


def _entries(kind: str) -> list[Path]:
    return sorted(folder.iterdir()) if (folder := own_cache_dir(kind)) else []


def _noted_parents(uses: Iterable[ImageUse]) -> dict[str, str]:
    return {above: below for use in uses for below, above in pairwise((*use.below, use.image))}


def _our_names(image: dict[str, Any], uses: Sequence[ImageUse]) -> list[str]:
    """A name that the user gave to one of our images is theirs, and keeps it on the disk."""
    pulled = {_without_defaults(use.pulled_as) for use in uses if use.image == image["Id"]}
    tags, digests = image["RepoTags"] or (), image["RepoDigests"] or ()
    return [n for n in (*tags, *digests) if _without_defaults(n) in pulled or n.startswith(f"{REPOSITORY}:")]


def _without_defaults(name: str) -> str:
    return name.removeprefix(f"{INDEX_NAME}/").removeprefix("library/").removesuffix(":latest")


def _remove_image(engine: Engine, names: Sequence[str]) -> None:
    for name in names:
        with engine_errors(f"{name} cannot be removed"), suppress(NotFound):
            engine.api.remove_image(name)


def _remove_volume(engine: Engine, name: str) -> None:
    with engine_errors(f"{name} cannot be removed"), suppress(NotFound):
        engine.api.remove_volume(name)


def _folders(key: str, folders: Sequence[Path]) -> Stored:
    usage = subprocess.run(["du", "-sk", *folders], capture_output=True, check=False).stdout
    size = sum(int(line.split()[0]) for line in usage.splitlines()) << 10
    return Stored(key, size, partial(_remove_folders, folders), made_at=folders[0].stat().st_mtime)


def _remove_folders(folders: Sequence[Path]) -> None:
    """Each is moved away first, so that an interruption leaves no half of an image to be used."""
    for folder in folders:
        remove_tree(folder.rename(cache_dir("runs") / f"removed-{uuid.uuid4().hex}"))
