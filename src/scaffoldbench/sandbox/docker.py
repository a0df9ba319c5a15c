"""Sandboxes as Docker containers."""

import contextlib
import shutil
import tempfile
import threading
from pathlib import Path
from typing import Literal

from scaffoldbench.errors import InfraError
from scaffoldbench.files import content_hash
from scaffoldbench.sandbox import debian
from scaffoldbench.sandbox.backend import Launch, Progress
from scaffoldbench.sandbox.container import Container
from scaffoldbench.sandbox.engine import Engine, engine_errors
from scaffoldbench.sandbox.images import REPOSITORY, Images, platform_of
from scaffoldbench.sandbox.locks import locked
from scaffoldbench.sandbox.owner import Owner
from scaffoldbench.sandbox.settings import SandboxSettings

STARTS_AT_ONCE = 8


class DockerBackend:
    kind: Literal["docker", "local"] = "docker"
    isolated = True

    def __init__(self, settings: SandboxSettings, progress: Progress) -> None:
        self.engine = Engine()
        self.description = f"Docker {self.engine.version} ({self.engine.platform})"
        self.owner = Owner.new(engine=self.engine.id)
        self._settings = settings
        self._progress = progress
        self._images = Images(self.engine, settings, progress)
        self._platforms: dict[str, str | None] = {}
        self._starting = threading.Semaphore(STARTS_AT_ONCE)
        self._base_key = "base-" + content_hash(debian.dockerfile(settings.base_image), settings.platform)

    def has_base(self) -> bool:
        return self.find(self._base_key) is not None

    def base(self) -> str:
        if image := self.find(self._base_key):
            return image
        ways = [self._base_by_pull]
        is_usual = self._settings.base_image == SandboxSettings().base_image
        if self._settings.platform in (None, self.engine.platform):
            # Both give the same Debian, and with mmdebstrap at hand there is no registry to wait for.
            ways.insert(0 if is_usual and shutil.which("mmdebstrap") else 1, self._base_by_bootstrap)
        failures = []
        with locked("base image"):
            for way in ways:
                try:
                    return self.find(self._base_key) or way()
                except InfraError as error:
                    failures.append(str(error))
        raise InfraError("\n".join(["No base image can be had.", *failures]))

    def pull(self, name: str) -> str:
        return self._images.pull(name)

    def build(self, dockerfile: Path, key: str) -> str:
        return self._images.build(dockerfile, content_hash(key, self._settings.platform))

    def release(self, layers: list[str], *, keep: set[str]) -> None:
        self._images.release(layers, keep=keep)

    def find(self, key: str) -> str | None:
        return self._images.find(key)

    def has(self, image: str) -> bool:
        return self._images.inspect(image) is not None

    def start(self, launch: Launch) -> Container:
        with self._starting:
            platform = self._foreign_platform(launch.image)
            return Container(self.engine, self._settings, launch, owner=self.owner.id, platform=platform)

    def discard(self, snapshot: str) -> None:
        # While a container runs on it, it stays until the last sweep.
        with contextlib.suppress(InfraError), engine_errors("A snapshot cannot be removed"):
            self.engine.api.remove_image(snapshot, noprune=True)

    def free_bytes(self) -> int | None:
        is_here = self.engine.api.base_url == "http+docker://localhost"
        try:
            return shutil.disk_usage(self.engine.info["DockerRootDir"]).free if is_here else None
        except OSError:  # in a virtual machine
            return None

    def cancel(self) -> None:
        self._images.cancel()

    def close(self) -> None:
        try:
            self.engine.sweep(self.owner)
        except InfraError:
            self.owner.leave(tidy=False)
        else:
            self._images.trim()
            self.owner.leave()
        self.engine.api.close()

    def _foreign_platform(self, image: str) -> str | None:
        if image not in self._platforms:
            if not (found := self._images.inspect(image)):
                raise InfraError(f"The image {image} was removed from the engine. Run again to get it back.")
            platform = platform_of(found)
            self._platforms[image] = None if platform == self.engine.platform else platform
        return self._platforms[image]

    def _base_by_pull(self) -> str:
        self._images.pull(self._settings.base_image, patient=False)
        with tempfile.TemporaryDirectory() as folder:
            dockerfile = Path(folder, "base.Dockerfile")
            dockerfile.write_text(debian.dockerfile(self._settings.base_image))
            return self._images.build(dockerfile, self._base_key)

    def _base_by_bootstrap(self) -> str:
        self._progress("Bootstrapping the base image from Debian's packages. This happens once.")
        archive = self.owner.new_path().with_suffix(".tar")
        try:
            debian.bootstrap(
                archive, mirror=self._settings.debian_mirror, timeout=self._settings.build_timeout
            )
            with engine_errors("The base image cannot be imported"):
                answer = self.engine.api.import_image_from_file(
                    str(archive), REPOSITORY, self._base_key, changes=[debian.ENV, 'CMD ["bash"]']
                )
        finally:
            archive.unlink(missing_ok=True)
        if image := self.find(self._base_key):
            return image
        raise InfraError(f"The base image cannot be imported: {answer}")
