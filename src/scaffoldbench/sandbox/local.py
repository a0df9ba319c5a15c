"""The local backend, for machines with no Docker engine: each sandbox is a folder.

An image is a folder of `repo`, `venv`, `home`, `tmp` and `private`, and each sandbox gets a copy of it.
Packages that pip installed are shared instead, through the symlink `packages`.
"""

import contextlib
import importlib.util
import os
import platform
import shutil
import signal
import socket
import subprocess
import sys
import threading
import venv
from pathlib import Path
from typing import Literal

from scaffoldbench.errors import InfraError
from scaffoldbench.files import cache_dir, content_hash
from scaffoldbench.sandbox import bubblewrap
from scaffoldbench.sandbox.backend import SHELL, TMPDIR, BuildOptions, LaunchOptions, Mount, Stream
from scaffoldbench.sandbox.full_disk import free_bytes
from scaffoldbench.sandbox.locks import locked
from scaffoldbench.sandbox.open_files import OUT_OF_FILES, is_out_of_files, original_limit
from scaffoldbench.sandbox.owner import Owner, remove_tree
from scaffoldbench.sandbox.settings import SandboxSettings

_SITE = Path("venv", "lib", f"python{sys.version_info.major}.{sys.version_info.minor}", "site-packages")
_TOOLCHAIN = Path("home", ".toolchain")  # conda's packages, which are too large to copy, and so are shared
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_IN_A_TERMINAL = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))"
# Starting one takes several descriptors for a moment, and more at once would be no quicker.
_MAX_CONCURRENT_STARTS = 8


class LocalBackend:
    """Keeps images as folders in the cache, and isolates sandboxes with bubblewrap where that works."""

    kind: Literal["docker", "local"] = "local"

    def __init__(self, settings: SandboxSettings, *, isolate: bool = True) -> None:
        problem = bubblewrap.problem() if isolate else "isolation is turned off"
        self.settings = settings
        self.isolated = problem is None
        self.description = f"local, NOT isolated: {problem}" if problem else "local, isolated by bubblewrap"
        self.owner = Owner.new(engine=None)
        self.images = cache_dir("environments")
        self._starting = threading.Semaphore(_MAX_CONCURRENT_STARTS)

    def base(self) -> str:
        key = content_hash("local", 1, sys.base_prefix, sys.version, self.isolated)
        with locked(key):
            if not self.find(key):
                staging = self.owner.new_path()
                for name in ("repo", "home", "tmp", "private"):
                    (staging / name).mkdir(parents=True)
                _make_venv(staging / "venv")
                staging.rename(self.images / key)
        return key

    def pull(self, name: str) -> str:
        raise InfraError(f"The image {name} needs Docker. `scaffoldbench doctor` says what is missing.")

    def build(self, dockerfile: Path, key: str, options: BuildOptions) -> str:
        raise InfraError(f"{dockerfile} needs Docker. `scaffoldbench doctor` says what is missing.")

    def release(self, layers: list[str], *, keep: set[str]) -> None:
        """Nothing was pulled, so nothing counts against the budget."""

    def find(self, key: str) -> str | None:
        return key if self.has(key) else None

    def has(self, image: str) -> bool:
        return self._folder(image).is_dir()

    def volume(self, key: str, path: str, *, temporary: bool) -> Mount:
        folder = (self.owner.folder if temporary else cache_dir("volumes")) / key
        folder.mkdir(exist_ok=True)
        return Mount(str(folder), path if self.isolated else str(folder))

    def start(self, launch: LaunchOptions) -> "LocalInstance":
        root = self.owner.new_path()
        try:
            with self._starting:
                _copy(self._folder(launch.image), root)
                return LocalInstance(self, root, launch)
        except OSError as error:
            remove_tree(root)
            cause = OUT_OF_FILES if is_out_of_files(error) else error
            raise InfraError(f"A local sandbox cannot be started: {cause}") from error

    def discard(self, snapshot: str) -> None:
        remove_tree(self._folder(snapshot))

    def free_bytes(self) -> int | None:
        return free_bytes(self.owner.folder)

    def cancel(self) -> None:
        """Nothing to do: every build runs in a sandbox, which the pool closes."""

    def close(self) -> None:
        self.owner.release()

    def _folder(self, image: str) -> Path:
        return (self.owner.folder if image.startswith("snapshot-") else self.images) / image


class LocalInstance:
    """The `Instance` of the local backend: a copy of an image's folder, and the shells that run in it."""

    def __init__(self, backend: LocalBackend, root: Path, launch: LaunchOptions) -> None:
        self._backend = backend
        self._root = root
        self._limited = launch.limited
        self._shells: list[subprocess.Popen[bytes]] = []
        workdir = launch.workdir
        own = {"repo": workdir, "venv": "/opt/venv", "home": "/home/agent", "tmp": "/tmp", "private": TMPDIR}
        shared = {"/opt/pip/pip": _pip_folder(), "/opt/packages": (root / "packages").resolve()}
        if backend.isolated:
            self._command = bubblewrap.command(network=launch.network != "off")
            for name in ("tmp", "home", "private", "venv", "repo"):
                self._command += ["--bind", str(root / name), own[name]]
            for inside, outside in shared.items():
                self._command += ["--ro-bind-try", str(outside), inside]
            if (root / _TOOLCHAIN).is_symlink():
                self._command += ["--ro-bind", *[str((root / _TOOLCHAIN).readlink())] * 2]
            for mount in launch.mounts:
                self._command += ["--bind" if mount.writable else "--ro-bind", mount.source, mount.path]
            self._command += ["--bind", str(root / "tmp"), "/dev/shm"]  # so that the disk limit covers it
            self._command += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/"]
            libraries = ["/opt/packages", "/opt/pip"]
        else:
            self._command = []
            own = {name: str(root / name) for name in own}
            libraries = [str(root / "packages"), str(root / "pip")]
            _relocate(root)
        (root / _SITE / "~shared.pth").write_text(
            "".join(f"import site; site.addsitedir({folder!r})\n" for folder in libraries)
        )
        self.workdir, self.tmpdir = own["repo"], own["private"]
        # Recipes are written for a container, where the repository and the venv have fixed paths.
        env = {name: value.replace(workdir, self.workdir) for name, value in launch.env.items()}
        path = _SYSTEM_PATH if backend.isolated else os.environ.get("PATH", _SYSTEM_PATH)
        self._env = {"HOME": own["home"], "TMPDIR": own["tmp"], "LANG": "C.UTF-8", "VIRTUAL_ENV": own["venv"]}
        self._env |= {"PATH": f"{own['venv']}/bin:{path}", **env}
        self.stream = self.connect()

    def connect(self) -> Stream:
        ours, theirs = socket.socketpair()
        limits = f"ulimit -S -n {original_limit()} 2>/dev/null; ulimit {self._limits()} 2>/dev/null"
        with theirs:
            shell = subprocess.Popen(
                [*self._command, *SHELL[:-1], f"{limits}; {SHELL[-1]}"],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=theirs.fileno(),
                cwd=self._root,
                env=self._env,
                start_new_session=True,
            )
        self._shells.append(shell)
        return Stream(ours)

    def interact(self, script: str) -> int:
        script = f"ulimit {self._limits()} 2>/dev/null; {script}"
        command = [*self._command, "--die-with-parent"] if self._backend.isolated else []
        if sys.stdin.isatty() and sys.stdout.isatty():
            # A terminal of its own, so that nothing in the sandbox can type into the user's.
            command += [str(Path(sys.executable).resolve()), "-I", "-c", _IN_A_TERMINAL]
            script = "stty cols {} rows {}; ".format(*shutil.get_terminal_size()) + script
        env = self._env | {"TERM": os.environ.get("TERM", "dumb")}
        command += [*SHELL[:-1], script]
        return subprocess.call(command, cwd=self._root, env=env, start_new_session=True)

    def failed_from_inside(self, *, ended: bool) -> bool:
        # Process 1 of a namespace can be killed only from outside it.
        return not (ended and self._backend.isolated)

    def bytes_written(self) -> int:
        usage = subprocess.run(["du", "-sk", self._root], capture_output=True, check=False).stdout.split()
        return int(usage[0]) << 10 if usage else 0

    def save(self, key: str, *, packages: bool = False) -> str:
        staging, image = self._backend.owner.new_path(), self._backend.images / key
        if packages:
            (self._root / _SITE / "~shared.pth").unlink()
            shared = self._backend.images / f"{key}-packages"
            remove_tree(shared)
            (self._root / _SITE).rename(shared)
            (self._root / _SITE).mkdir()
            (self._root / "packages").symlink_to(shared.resolve())
        if (toolchain := self._root / _TOOLCHAIN).is_dir() and not toolchain.is_symlink():
            remove_tree(shared := self._backend.images / f"{key}-toolchain")
            toolchain.symlink_to(toolchain.rename(shared).resolve())
        _copy(self._root, staging)
        staging.rename(image)
        return key

    def snapshot(self) -> str:
        folder = self._backend.owner.new_path()
        folder = folder.with_name(f"snapshot-{folder.name}")
        try:
            _copy(self._root, folder)
        except OSError as error:
            raise InfraError(f"The sandbox cannot be copied: {error}") from error
        return folder.name

    def remove(self) -> None:
        # The first shell ends every process in the sandbox when its input closes: give it time to.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._shells[0].wait(5)
        for shell in self._shells:
            if shell.poll() is None:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(shell.pid, signal.SIGKILL)
                shell.wait()
        remove_tree(self._root)

    def _limits(self) -> str:
        if not self._limited:
            return "-c 0"
        settings = self._backend.settings
        limits = f"-c 0 -f {settings.disk >> 10} -d {settings.memory >> 10}"
        # Before Linux 5.14, or outside a user namespace, `-u` counts all of the user's processes.
        kernel = tuple(int(part) for part in platform.release().replace("-", ".").split(".")[:2])
        return f"{limits} -u {settings.pids}" if self._backend.isolated and kernel >= (5, 14) else limits


def _make_venv(folder: Path) -> None:
    venv.create(folder, symlinks=True)
    for script in [*folder.glob("bin/[aA]ctivate*"), *folder.glob("bin/python*")]:
        script.unlink()
    # Link to the resolved path, which is the one that bubblewrap mounts.
    python = Path(sys.executable).resolve()
    for name in ("python", "python3", _SITE.parent.name):
        (folder / "bin" / name).symlink_to(python)
    (folder / "pyvenv.cfg").write_text(f"home = {python.parent}\ninclude-system-site-packages = false\n")
    for name in ("pip", "pip3"):
        (folder / "bin" / name).write_text('#!/bin/sh\nexec "${0%/*}/python" -m pip "$@"\n')
        (folder / "bin" / name).chmod(0o755)


def _pip_folder() -> Path:
    spec = importlib.util.find_spec("pip")
    if spec is None or spec.origin is None:
        raise InfraError("pip is not installed beside scaffoldbench. Run: python -m ensurepip")
    return Path(spec.origin).parent


def _relocate(root: Path) -> None:
    """Point scripts and editable installs at `root`. Without bubblewrap, each sandbox has its own path."""
    marker = root / "path"
    if marker.exists():
        old = marker.read_bytes()
        for path in [*root.glob("venv/bin/*"), *(root / _SITE).glob("*")]:
            if path.is_file() and not path.is_symlink() and old in (content := path.read_bytes()):
                path.write_bytes(content.replace(old, bytes(root)))
    marker.write_bytes(bytes(root))
    (root / "pip").mkdir(exist_ok=True)
    (root / "pip" / "pip").unlink(missing_ok=True)
    (root / "pip" / "pip").symlink_to(_pip_folder())


def _copy(source: Path, target: Path) -> None:
    # Several times quicker than `shutil.copytree`, and it copes with sockets and pipes.
    command = ["cp", "-RPp", str(source), str(target)]
    copy = subprocess.run(command, capture_output=True, check=False, start_new_session=True)  # avoid Ctrl-C
    if copy.returncode:
        raise OSError(copy.stderr.decode(errors="replace").strip())
