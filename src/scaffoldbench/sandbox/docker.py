"""The Docker backend: each sandbox is a container."""

import contextlib
import shutil
import tempfile
import threading
from dataclasses import astuple
from pathlib import Path
from typing import Literal

from scaffoldbench.errors import InfraError
from scaffoldbench.files import content_hash
from scaffoldbench.sandbox import base_image
from scaffoldbench.sandbox.backend import BuildOptions, LaunchOptions, Mount, ProgressCallback
from scaffoldbench.sandbox.docker_container import Container
from scaffoldbench.sandbox.docker_engine import OWNER_LABEL, Engine, engine_errors
from scaffoldbench.sandbox.docker_images import REPOSITORY, Images, platform_of
from scaffoldbench.sandbox.full_disk import free_bytes
from scaffoldbench.sandbox.locks import locked
from scaffoldbench.sandbox.owner import Owner
from scaffoldbench.sandbox.settings import SandboxSettings

MAX_CONCURRENT_STARTS = 8


class DockerBackend:
    """Pulls and builds images, and starts containers, on one Docker engine."""

    kind: Literal["docker", "local"] = "docker"
    isolated = True

    def __init__(self, settings: SandboxSettings, progress: ProgressCallback) -> None:
        self.engine = Engine()
        self.description = f"Docker {self.engine.version} ({self.engine.platform})"
        self.owner = Owner.new(engine=self.engine.id)
        self._settings = settings
        self._progress = progress
        self._images = Images(self.engine, settings, progress)
        self._platforms: dict[str, str | None] = {}
        self._starting = threading.Semaphore(MAX_CONCURRENT_STARTS)
        self._base_key = "base-" + content_hash(base_image.dockerfile(settings.base_image), settings.platform)

    def has_base(self) -> bool:
        return self.find(self._base_key) is not None

    def base(self) -> str:
        if image := self.find(self._base_key):
            return image
        methods = [self._base_by_pull]
        is_default = self._settings.base_image == SandboxSettings().base_image
        if self._settings.platform in (None, self.engine.platform):
            # Both give the same Debian. Prefer an installed mmdebstrap, which needs no registry.
            methods.insert(0 if is_default and shutil.which("mmdebstrap") else 1, self._base_by_bootstrap)
        failures = []
        with locked("base image"):
            for method in methods:
                try:
                    return self.find(self._base_key) or method()
                except InfraError as error:
                    failures.append(str(error))
        raise InfraError("\n".join(["The base image cannot be pulled or built.", *failures]))

    def pull(self, name: str) -> str:
        return self._images.pull(name)

    def build(self, dockerfile: Path, key: str, options: BuildOptions) -> str:
        chosen = [astuple(options)] if options != BuildOptions() else []
        return self._images.build(dockerfile, content_hash(key, self._settings.platform, *chosen), options)

    def release(self, layers: list[str], *, keep: set[str]) -> None:
        self._images.release(layers, keep=keep)

    def find(self, key: str) -> str | None:
        return self._images.find(key)

    def has(self, image: str) -> bool:
        return self._images.inspect(image) is not None

    def volume(self, key: str, path: str, *, temporary: bool) -> Mount:
        owner = self.owner.id if temporary else ""
        name = "-".join(filter(None, ("scaffoldbench", key, owner)))
        with engine_errors("A volume cannot be created"):
            self.engine.api.create_volume(name, labels={OWNER_LABEL: owner})
        return Mount(name, path)

    def start(self, launch: LaunchOptions) -> Container:
        with self._starting:
            platform = self._foreign_platform(launch.image)
            return Container(self.engine, self._settings, launch, owner=self.owner.id, platform=platform)

    def discard(self, snapshot: str) -> None:
        # This fails while a container uses the snapshot. `close` then removes it.
        with contextlib.suppress(InfraError), engine_errors("A snapshot cannot be removed"):
            self.engine.api.remove_image(snapshot, noprune=True)

    def free_bytes(self) -> int | None:
        try:
            return free_bytes(self.engine.info["DockerRootDir"]) if self.engine.is_local else None
        except OSError:  # the engine is in a virtual machine
            return None

    def cancel(self) -> None:
        self._images.cancel()

    def close(self) -> None:
        try:
            self.engine.remove_owned(self.owner.id)
        except InfraError:
            self.owner.release(keep_folder=True)
        else:
            self._images.trim()
            self.owner.release()
        self.engine.api.close()

    def _foreign_platform(self, image: str) -> str | None:
        if image not in self._platforms:
            if not (found := self._images.inspect(image)):
                raise InfraError(f"The image {image} was removed from the engine. Run again to get it back.")
            platform = platform_of(found)
            self._platforms[image] = None if platform == self.engine.platform else platform
        return self._platforms[image]

    def _base_by_pull(self) -> str:
        self._images.pull(self._settings.base_image, retry=False)
        with tempfile.TemporaryDirectory() as folder:
            dockerfile = Path(folder, "base.Dockerfile")
            dockerfile.write_text(base_image.dockerfile(self._settings.base_image))
            return self._images.build(dockerfile, self._base_key, BuildOptions())

    def _base_by_bootstrap(self) -> str:
        self._progress("Bootstrapping the base image from Debian's packages. This happens once.")
        archive = self.owner.new_path().with_suffix(".tar")
        try:
            base_image.bootstrap(
                archive, mirror=self._settings.debian_mirror, timeout=self._settings.build_timeout
            )
            with engine_errors("The base image cannot be imported"):
                answer = self.engine.api.import_image_from_file(
                    str(archive), REPOSITORY, self._base_key, changes=[base_image.ENV, 'CMD ["bash"]']
                )
        finally:
            archive.unlink(missing_ok=True)
        if image := self.find(self._base_key):
            return image
        raise InfraError(f"The base image cannot be imported: {answer}")
