"""The bubblewrap command that isolates a local sandbox: system programs read-only, and no user files."""

import shutil
import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path

from scaffoldbench.files import cache_dir
from scaffoldbench.lookup import builtin_root

_PROGRAMS = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "nix/store")
_CONFIGURATION = (
    *("alternatives", "fonts", "group", "hosts", "java-*", "ld.so.*", "localtime", "mime.types"),
    *("nsswitch.conf", "os-release", "passwd", "pki/ca-trust", "pki/tls/certs", "protocols", "python3*"),
    *("resolv.conf", "services", "ssl/certs", "ssl/openssl.cnf"),
)


@cache
def problem() -> str | None:
    """Why bubblewrap cannot be used on this machine, or `None` if it can."""
    if not shutil.which("bwrap"):
        return "bubblewrap is not installed"
    probe = subprocess.run([*command(network=False), "true"], capture_output=True, text=True, check=False)
    return f"bubblewrap does not work here ({probe.stderr.strip()})" if probe.returncode else None


def command(*, network: bool) -> list[str]:
    """The start of a `bwrap` command line. The caller appends the sandbox's own mounts and a program."""
    # Not --die-with-parent, which watches the thread that started it. The shell ends with its input instead.
    arguments = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--as-pid-1", "--cap-drop", "ALL"]
    arguments += ["--share-net"] if network else ["--hostname", "localhost"]
    arguments += ["--proc", "/proc", "--dev", "/dev"]
    mounted = [path for name in _PROGRAMS if (path := Path("/", name)).exists()]
    for path in mounted:
        how = ["--symlink", str(path.readlink())] if path.is_symlink() else ["--ro-bind", str(path)]
        arguments += [*how, str(path)]
    for pattern in _CONFIGURATION:
        for path in Path("/etc").glob(pattern):
            arguments += ["--ro-bind-try", str(path), str(path)]
    python = Path(sys.base_prefix).resolve()
    arguments += _masks([Path.home(), Path.cwd(), cache_dir("")], within=mounted)
    if python not in (Path("/"), Path("/usr")):
        arguments += ["--ro-bind", str(python), str(python)]
    # Installed packages hold the built-in tasks' fixes, and later releases of the libraries under test.
    packages = sysconfig.get_path("purelib", vars={"base": str(python)})
    installed = [builtin_root(), Path(sys.prefix), Path(packages), Path("/usr/lib/python3/dist-packages")]
    return arguments + _masks(installed, within=[*mounted, python])


def _masks(private: list[Path], *, within: list[Path]) -> list[str]:
    """Arguments that hide each private folder that lies inside a mounted one, such as /usr/src/app."""
    needed = {*within, *(Path("/usr", name) for name in ("bin", "lib", "local"))}
    paths = sorted({path.resolve() for path in private if path.is_dir()} - needed)
    return [word for path in paths if needed & set(path.parents) for word in ("--tmpfs", str(path))]
