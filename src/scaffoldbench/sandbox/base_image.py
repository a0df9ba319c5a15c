"""Builds the default base image: Debian with git, and Python in a virtual environment."""

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

from scaffoldbench.errors import InfraError

SUITE = "bookworm"
PACKAGES = ("ca-certificates", "git", "patch", "procps", "python3", "python3-venv")
MAKE_VENV = "python3 -m venv /opt/venv"
ENV = (
    "ENV PATH=/opt/venv/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    " VIRTUAL_ENV=/opt/venv LANG=C.UTF-8"
)
_MEMORY_FOLDER = "/dev/shm"
_ROOM_TO_SPARE = 2 << 30
"""Four times what a bootstrap needs, since it comes out of the machine's memory."""


def apt_install(packages: Iterable[str]) -> str:
    return (
        "export DEBIAN_FRONTEND=noninteractive; apt-get -qq update &&"
        f" apt-get -qq install --no-install-recommends -- {shlex.join(packages)} &&"
        " apt-get clean && rm -rf /var/lib/apt/lists/*"
    )


def dockerfile(debian: str) -> str:
    return f"FROM {debian}\nRUN {apt_install(PACKAGES)} && {MAKE_VENV}\n{ENV}\n"


def bootstrap_problem() -> str | None:
    """Why Debian cannot be bootstrapped on this machine, or `None` if it can."""
    if not all(map(shutil.which, ("apt-get", "dpkg-deb", "perl"))):
        return "this machine has no apt"
    if os.geteuid() and not shutil.which("newuidmap"):
        return "without root it needs `newuidmap` (apt install mmdebstrap uidmap)"
    if not Path("/usr/share/keyrings/debian-archive-keyring.gpg").exists():
        return "Debian's keys are missing (apt install mmdebstrap debian-archive-keyring)"
    return None


def bootstrap(archive: Path, *, mirror: str | None, timeout: float) -> None:
    """Write the base image's files as a tar archive with mmdebstrap, which needs no image registry."""
    if problem := bootstrap_problem():
        raise InfraError(f"Debian cannot be bootstrapped: {problem}.")
    with tempfile.TemporaryDirectory() as scratch:
        command = [
            shutil.which("mmdebstrap") or _download_mmdebstrap(Path(scratch), timeout),
            "--variant=apt",
            f"--include={','.join(PACKAGES)}",
            '--aptopt=Acquire::Languages "none"',
            "--dpkgopt=force-unsafe-io",
            '--customize-hook=cd "$1/usr/share" && rm -rf doc/* info/* locale/* man/*/*',
            f'--customize-hook=chroot "$1" env -i PATH=/usr/bin {MAKE_VENV}',
        ]
        _run([*command, SUITE, str(archive), *([mirror] if mirror else [])], Path(scratch), timeout)


def _folder_in_memory() -> str | None:
    """Where to unpack Debian, if there is room. dpkg syncs its database after each package."""
    try:
        found = os.statvfs(_MEMORY_FOLDER)
    except OSError:
        return None
    has_room = found.f_bavail * found.f_frsize >= _ROOM_TO_SPARE
    is_usable = os.access(_MEMORY_FOLDER, os.W_OK) and not found.f_flag & os.ST_NOEXEC
    return _MEMORY_FOLDER if has_room and is_usable else None


def _download_mmdebstrap(folder: Path, timeout: float) -> str:
    """Download mmdebstrap with apt and unpack it in `folder`. This needs no root, and installs nothing."""
    (folder / "lists" / "partial").mkdir(parents=True)
    apt = ["apt-get", "-qq", "-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}"]
    apt += ["-o", "APT::Sandbox::User=root", "-o", "Acquire::Languages=none", "-o", "Acquire::Retries=0"]
    try:
        _run(["apt-get", "-qq", "download", "mmdebstrap"], folder, timeout)
    except InfraError:  # its lists are empty or stale
        _run([*apt, "update"], folder, timeout, check=False)
        _run([*apt, "download", "mmdebstrap"], folder, timeout)
    _run(["dpkg-deb", "--extract", str(next(folder.glob("mmdebstrap_*.deb"))), "."], folder, timeout)
    return str(folder / "usr" / "bin" / "mmdebstrap")


def _run(command: list[str], folder: Path, timeout: float, *, check: bool = True) -> None:
    # Packages' scripts must not see this process's Python, nor its keys.
    env = {k: v for k, v in os.environ.items() if k.lower().endswith("_proxy") or k in ("HOME", "TMPDIR")}
    env["PATH"] = f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin"
    if in_memory := _folder_in_memory():
        env.setdefault("TMPDIR", in_memory)
    with subprocess.Popen(
        command,
        cwd=folder,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        try:
            output = process.communicate(timeout=timeout)[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGTERM)  # not SIGKILL: it has mounts to undo
            raise InfraError(f"Bootstrapping Debian took over {timeout:g} s (`build_timeout`).") from None
    if check and process.returncode:
        raise InfraError(f"Debian cannot be bootstrapped:\n{output[-1500:]}")
