"""Builds a recipe's image in layers: base, apt, pip, then the repository. Each is cached by content."""

import os
import shlex
import shutil
import subprocess
import threading
from collections.abc import Callable
from contextlib import closing

from scaffoldbench.errors import InfraError
from scaffoldbench.files import content_hash
from scaffoldbench.sandbox.backend import Backend, LaunchOptions, ProgressCallback
from scaffoldbench.sandbox.base_image import apt_install
from scaffoldbench.sandbox.locks import locked
from scaffoldbench.sandbox.pool import Pool
from scaffoldbench.sandbox.protocol import Sandbox, SandboxBroken
from scaffoldbench.task.fetch_source import source_files
from scaffoldbench.task.file_tree import entries, pack
from scaffoldbench.task.pypi import PackageIndex, without_passwords
from scaffoldbench.task.recipe import Recipe, Source

LAYER_VERSION = 1
"""Part of every layer's cache key. Increase it when a change here makes cached layers wrong."""

# With a fixed author and date, the same files give the same commit everywhere.
_COMMIT = """
export GIT_{AUTHOR,COMMITTER}_DATE='2020-09-13T12:26:40Z'
git config user.name scaffoldbench && git config user.email scaffoldbench@localhost && git config gc.auto 0 &&
git add --all --force && git commit --quiet --allow-empty --no-verify --message 'Initial commit' &&
git repack -adq
"""
# The seeded files must not stand out by their times, nor survive unseeded in Python's caches.
_HIDE_SEED = r"""
find . -name .git -prune -o -name __pycache__ -prune -exec rm -rf {} + || exit
if [[ -n $from_source ]]; then
    find . -name .git -prune -o -exec touch -h -d @1600000000 {} +
else  # what the image built, which git ignores, stays older and so is built again
    { git ls-files -z --cached --others --exclude-standard; find . -name .git -prune -o -type d -print0; } |
        xargs -0 touch -c -h -d "@$(date +%s)" --
fi
"""
_PROXIES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")


class Builder:
    """Builds each layer by running commands in a sandbox and saving the result as an image."""

    def __init__(self, backend: Backend, pool: Pool, progress: ProgressCallback, timeout: float) -> None:
        self._backend = backend
        self._pool = pool
        self._progress = progress
        self._timeout = timeout
        self._index: PackageIndex | None = None
        self._index_lock = threading.Lock()

    def build(self, recipe: Recipe, base: str) -> list[str]:
        """Build the missing layers, and return the id of every layer's image, starting with `base`."""
        images = [base]
        if recipe.apt and self._backend.kind == "local":
            _check_installed(recipe.apt)
        elif recipe.apt:
            images.append(self._layer(images[-1], Recipe(apt=tuple(sorted(recipe.apt))), self._install_apt))
        if recipe.pip:
            # Leave `env` out, so that tasks share the layer whatever their PYTHONPATH.
            activate = "" if recipe.needs_base else recipe.activate
            images.append(
                self._layer(images[-1], Recipe(pip=recipe.pip, activate=activate), self._install_pip)
            )
        if recipe.source or recipe.seed_patch or recipe.setup:
            images.append(self._layer(images[-1], recipe, self._make_repository))
        return images

    def configure_pip(self, sandbox: Sandbox, scratch: str) -> str:
        """Shell code that gives pip this machine's index and proxy. The files it needs go in `scratch`."""
        index = self._configured_index()
        # The index's URL may hold a password, so it is given to one command and saved in no image.
        variables = index.variables() | {"PIP_BREAK_SYSTEM_PACKAGES": "1", "PIP_ROOT_USER_ACTION": "ignore"}
        if certificates := index.certificates:
            sandbox.write(f"{scratch}/ca.pem", certificates.read_bytes())
            variables["PIP_CERT"] = f"{scratch}/ca.pem"
        if not index.urls:
            wheels = (entry for folder in index.folders for entry in entries(folder))
            self.unpack(sandbox, pack(wheels), f"{scratch}/wheels")
            variables["PIP_FIND_LINKS"] = f"{variables.get('PIP_FIND_LINKS', '')} {scratch}/wheels".strip()
        return _exports(variables)

    def unpack(self, sandbox: Sandbox, archive: bytes, folder: str) -> None:
        path = f"{sandbox.tmpdir}/archive.tar"
        sandbox.write(path, archive)
        script = "mkdir -p {1} && tar -xof {0} -C {1} && rm {0}"
        self._run(sandbox, "tar", script.format(shlex.quote(path), shlex.quote(folder)))

    def _layer(self, parent: str, recipe: Recipe, step: Callable[[Sandbox, Recipe], None]) -> str:
        """Find or build one layer. The name of `step` is in the cache key: renaming it changes image ids."""
        seeding = [_HIDE_SEED] if recipe.seed_patch else []
        key = content_hash(LAYER_VERSION, parent, step.__name__, recipe.hash, *seeding)
        launch = LaunchOptions(
            parent, recipe.workdir, recipe.env, "off" if step == self._make_repository else "host"
        )
        with locked(key):
            if image := self._backend.find(key):
                return image
            with closing(self._pool.start(launch)) as sandbox:
                try:
                    step(sandbox, recipe)
                    return sandbox.instance.save(key, packages=step == self._install_pip)
                except (SandboxBroken, OSError) as error:
                    raise InfraError(f"The environment cannot be built: {error}") from error

    def _install_apt(self, sandbox: Sandbox, recipe: Recipe) -> None:
        self._progress(f"Installing with apt: {' '.join(recipe.apt)}")
        self._run(sandbox, "apt-get install", _exports({}) + apt_install(recipe.apt))

    def _install_pip(self, sandbox: Sandbox, recipe: Recipe) -> None:
        self._progress(f"Installing with pip: {' '.join(recipe.pip)}")
        scratch = f"{sandbox.tmpdir}/pip"
        exports = self.configure_pip(sandbox, scratch)
        sandbox.write(f"{scratch}/requirements.txt", "\n".join(recipe.pip).encode())
        script = (
            f'{recipe.activate}\n{exports}"$(type -P python3 || echo python)" -m pip install'
            f" -q --no-cache-dir --disable-pip-version-check -r {shlex.quote(scratch)}/requirements.txt"
        )
        self._run(sandbox, "pip install", f"{script} && rm -r {shlex.quote(scratch)}")

    def _make_repository(self, sandbox: Sandbox, recipe: Recipe) -> None:
        self._progress(f"Building the environment of {_name(recipe.source) or recipe.image or 'a task'}")
        if recipe.source:
            self._run(sandbox, "git --version", "git --version || { echo 'Add `git` to `apt`.'; exit 1; }")
            self._run(
                sandbox, "git init", "rm -rf .git && git -c init.defaultBranch=main init -q --template="
            )
            self._run(sandbox, "git init", "mkdir -p .git/info .git/hooks && : >.git/info/exclude")
            self.unpack(sandbox, pack(source_files(recipe.source, self._configured_index)), ".")
        if recipe.seed_patch:
            patch = f"{sandbox.tmpdir}/seed.patch"
            sandbox.write(patch, recipe.seed_patch)
            script = "git apply --whitespace=nowarn {0} && rm {0}".format(shlex.quote(patch))
            self._run(sandbox, "Applying the seed patch", script)
            if not recipe.source:  # the image's own history would show the seeded bug as a change
                self._run(sandbox, "git init", "rm -rf .git && git init -q")
            self._run(sandbox, "touch", f"from_source={'yes' if recipe.source else ''}{_HIDE_SEED}")
        if recipe.source or recipe.seed_patch:
            self._run(sandbox, "git commit", _COMMIT)
        for command in recipe.setup:
            self._run(sandbox, f"The setup command `{command}`", f"{recipe.activate}\n{command}")

    def _run(self, sandbox: Sandbox, what: str, script: str) -> None:
        result = sandbox.run(script, timeout=self._timeout, max_output=4000)
        if not result.ok:
            how = f"took over {self._timeout:g} s (`build_timeout`)" if result.timed_out else "failed"
            raise InfraError(without_passwords(f"{what} {how} in building the environment:\n{result.text}"))

    def _configured_index(self) -> PackageIndex:
        with self._index_lock:
            self._index = self._index or PackageIndex.configured()
            return self._index


def _exports(variables: dict[str, str]) -> str:
    proxies = {name: os.environ[name] for name in _PROXIES if name in os.environ}
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in (proxies | variables).items())


def _name(source: Source | None) -> str:
    return without_passwords(str(next(iter(dict(source).values())))) if source else ""


def _check_installed(packages: tuple[str, ...]) -> None:
    """Raise if this machine lacks one of the apt packages, since a local sandbox cannot install them."""
    if not shutil.which("dpkg-query"):
        return
    command = ["dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package}\n"]
    installed = subprocess.run(command, capture_output=True, text=True, check=False).stdout.splitlines()
    names = [package.partition("=")[0] for package in packages]
    if missing := [name for name in names if f"installed {name}" not in installed and not shutil.which(name)]:
        raise InfraError(
            f"The task needs missing packages. Use Docker, or run: apt install {' '.join(missing)}"
        )
