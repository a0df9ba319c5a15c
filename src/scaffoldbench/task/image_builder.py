"""Builds a recipe's image in layers: base, packages, dependencies, repository. Each is cached by content."""

import os
import posixpath
import shlex
import shutil
import subprocess
import threading
from collections.abc import Callable
from contextlib import closing
from importlib import resources

from scaffoldbench.errors import InfraError, InputError
from scaffoldbench.files import content_hash
from scaffoldbench.formatting import some
from scaffoldbench.sandbox.backend import Backend, LaunchOptions, ProgressCallback
from scaffoldbench.sandbox.base_image import apt_install
from scaffoldbench.sandbox.locks import locked
from scaffoldbench.sandbox.pool import Pool
from scaffoldbench.sandbox.protocol import Sandbox, SandboxBroken
from scaffoldbench.sandbox.settings import SandboxSettings
from scaffoldbench.task.dependencies import CERTIFICATE_VARIABLES, FetchFailed, mirror_variables
from scaffoldbench.task.fetch_source import source_files
from scaffoldbench.task.file_tree import TreeEntry, entries, pack
from scaffoldbench.task.patches import changed_paths
from scaffoldbench.task.pypi import PackageIndex, without_passwords
from scaffoldbench.task.recipe import Recipe, Source

LAYER_VERSION = 1
"""Part of every layer's cache key. Increase it when a change here makes cached layers wrong."""

# With a fixed author and date, the same files give the same commit everywhere.
_COMMIT = """
export GIT_{AUTHOR,COMMITTER}_DATE='2020-09-13T12:26:40Z'
git config user.name scaffoldbench && git config user.email scaffoldbench@localhost && git config gc.auto 0 &&
eval "$add" && git commit --quiet --allow-empty --no-verify --message 'Initial commit' &&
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
# What the dependency step left in the repository's folder is no part of the source, nor of a patch.
_ADD_ONLY_SOURCE = r"""
git update-index --add --remove -z --stdin <"$names" && rm "$names" &&
git ls-files -z --others --directory | sed -z 's/[][*?\\]/\\&/g; s|^|/|' | tr '\0' '\n' >>.git/info/exclude
"""
# Relative links, since a sandbox without isolation has a path of its own. No program there is replaced.
_INSTALL_TOOLCHAIN = """
set -e
install_conda "$HOME/.toolchain" "$channel" "${packages[@]}"
rm -r "$scratch"
bin=${VIRTUAL_ENV:-/usr/local}/bin
from=$(python3 -c 'import os, sys; print(os.path.relpath(*sys.argv[1:]))' "$HOME/.toolchain/bin" "$bin")
for program in "$HOME"/.toolchain/bin/*; do
    [[ ! -e $program || -e $bin/${program##*/} ]] || ln -s "$from/${program##*/}" "$bin"
done
"""
_PROXIES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")


class Builder:
    """Builds each layer by running commands in a sandbox and saving the result as an image."""

    def __init__(
        self, backend: Backend, pool: Pool, progress: ProgressCallback, settings: SandboxSettings
    ) -> None:
        self._backend = backend
        self._pool = pool
        self._progress = progress
        self._timeout = settings.build_timeout
        self._conda_channel = settings.conda_channel
        self._index: PackageIndex | None = None
        self._index_lock = threading.Lock()

    def build(self, recipe: Recipe, base: str) -> list[str]:
        """Build the missing layers, and return the id of every layer's image, starting with `base`."""
        images = [base]
        if recipe.apt and self._backend.kind == "local":
            _check_installed(recipe.apt)
        elif recipe.apt:
            images.append(self._layer(images[-1], Recipe(apt=tuple(sorted(recipe.apt))), self._install_apt))
        if recipe.conda:
            toolchain = Recipe(conda=tuple(sorted(recipe.conda)))
            images.append(self._layer(images[-1], toolchain, self._install_conda))
        if recipe.pip:
            # Leave `env` out, so that tasks share the layer whatever their PYTHONPATH.
            activate = "" if recipe.needs_base else recipe.activate
            images.append(
                self._layer(images[-1], Recipe(pip=recipe.pip, activate=activate), self._install_pip)
            )
        if recipe.dependencies:
            images.append(self._dependency_layer(images[-1], recipe))
        if recipe.source or recipe.seed_patch or recipe.setup:
            images.append(self._layer(images[-1], recipe, self._make_repository))
        return images

    def configure_downloads(self, sandbox: Sandbox, scratch: str) -> str:
        """Shell code that sets this machine's pip index, proxy and certificates, with files in `scratch`."""
        index = self._configured_index()
        # The index's URL may hold a password, so it is given to one command and saved in no image.
        variables = index.variables() | {"PIP_BREAK_SYSTEM_PACKAGES": "1", "PIP_ROOT_USER_ACTION": "ignore"}
        if certificates := index.certificates:
            sandbox.write(f"{scratch}/ca.pem", certificates.read_bytes())
            variables |= dict.fromkeys(("PIP_CERT", *CERTIFICATE_VARIABLES), f"{scratch}/ca.pem")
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

    def _layer(
        self, parent: str, recipe: Recipe, step: Callable[[Sandbox, Recipe], None], *inputs: bytes
    ) -> str:
        """Find or build one layer. The name of `step` is in the cache key: renaming it changes image ids."""
        seeding = [_HIDE_SEED] if recipe.seed_patch else []
        key = content_hash(LAYER_VERSION, parent, step.__name__, recipe.hash, *seeding, *inputs)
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

    def _install_conda(self, sandbox: Sandbox, recipe: Recipe) -> None:
        self._progress(f"Installing with conda: {' '.join(recipe.conda)}")
        scratch = f"{sandbox.tmpdir}/conda"
        script = (
            f"{self.configure_downloads(sandbox, scratch)}{shell_script('install_conda.sh')}"
            f"scratch={shlex.quote(scratch)} channel={shlex.quote(self._conda_channel)} "
            f"packages=({shlex.join(recipe.conda)}){_INSTALL_TOOLCHAIN}"
        )
        self._run(sandbox, "Installing conda packages", script)

    def _dependency_layer(self, parent: str, recipe: Recipe) -> str:
        """Its key holds the manifests and not the source, so commits with the same ones share it."""
        step = recipe.dependencies
        assert step
        assert recipe.source
        files = source_files(recipe.source, self._configured_index)
        manifests = [entry for entry in files if step.is_manifest(entry.name)]
        if not manifests and not recipe.manifest_patch:
            raise InputError(
                f"{_name(recipe.source)} has no file that `manifests` names: {', '.join(step.manifests)}. "
                "Give paths from the repository's root."
            )

        def fetch_dependencies(sandbox: Sandbox, recipe: Recipe) -> None:
            self._fetch(sandbox, recipe, step.command, manifests)

        kept = ("dependencies", "manifest_patch", "env", "activate", "workdir")
        shared = Recipe(**{key: getattr(recipe, key) for key in kept})
        return self._layer(parent, shared, fetch_dependencies, pack(manifests))

    def _fetch(self, sandbox: Sandbox, recipe: Recipe, command: str, manifests: list[TreeEntry]) -> None:
        names = sorted({entry.name for entry in manifests}.union(changed_paths(recipe.manifest_patch)))
        self._progress(f"Fetching the dependencies in {some(names, 3)}")
        scratch = f"{sandbox.tmpdir}/dependencies"
        exports = self.configure_downloads(sandbox, scratch) + _exports(mirror_variables())
        script, archive = f"{recipe.activate}\n{exports}set -e\n{command}", pack(manifests)
        if manifests:
            self.unpack(sandbox, archive, ".")
            self._run(sandbox, "The dependencies' command", script, FetchFailed)
        if recipe.manifest_patch:
            self.unpack(sandbox, archive, ".")  # the command may have rewritten a lock file
            sandbox.write(patch := f"{scratch}/manifests.patch", recipe.manifest_patch)
            apply = f"GIT_DIR=/dev/null git apply --whitespace=nowarn {shlex.quote(patch)}"
            self._run(sandbox, "Patching the manifests", apply)
            self._run(sandbox, "The dependencies' command", script, FetchFailed)
        folders = sorted({posixpath.dirname(name) for name in names} - {""})
        prune = f"rmdir -p -- {shlex.join(folders)} 2>/dev/null || true"
        self._run(sandbox, "rm", f"rm -rf -- {shlex.join([scratch, *names])} && {{ {prune}; }}")

    def _install_pip(self, sandbox: Sandbox, recipe: Recipe) -> None:
        self._progress(f"Installing with pip: {' '.join(recipe.pip)}")
        scratch = f"{sandbox.tmpdir}/pip"
        exports = self.configure_downloads(sandbox, scratch)
        sandbox.write(f"{scratch}/requirements.txt", "\n".join(recipe.pip).encode())
        script = (
            f'{recipe.activate}\n{exports}"$(type -P python3 || echo python)" -m pip install'
            f" -q --no-cache-dir --disable-pip-version-check -r {shlex.quote(scratch)}/requirements.txt"
        )
        self._run(sandbox, "pip install", f"{script} && rm -r {shlex.quote(scratch)}")

    def _make_repository(self, sandbox: Sandbox, recipe: Recipe) -> None:
        self._progress(f"Building the environment of {_name(recipe.source) or recipe.image or 'a task'}")
        files = list(source_files(recipe.source, self._configured_index)) if recipe.source else []
        files = [entry for entry in files if entry.name not in recipe.omit]
        if recipe.source:
            self._run(sandbox, "git --version", "git --version || { echo 'Add `git` to `apt`.'; exit 1; }")
            self._run(
                sandbox, "git init", "rm -rf .git && git -c init.defaultBranch=main init -q --template="
            )
            self._run(sandbox, "git init", "mkdir -p .git/info .git/hooks && : >.git/info/exclude")
            self.unpack(sandbox, pack(files), ".")
        if recipe.seed_patch:
            patch = f"{sandbox.tmpdir}/seed.patch"
            sandbox.write(patch, recipe.seed_patch)
            script = "git apply --whitespace=nowarn {0} && rm {0}".format(shlex.quote(patch))
            self._run(sandbox, "Applying the seed patch", script)
            if not recipe.source:  # the image's own history would show the seeded bug as a change
                self._run(sandbox, "git init", "rm -rf .git && git init -q")
            self._run(sandbox, "touch", f"from_source={'yes' if recipe.source else ''}{_HIDE_SEED}")
        if recipe.source or recipe.seed_patch:
            self._commit(sandbox, recipe, files)
        for command in recipe.setup:
            self._run(sandbox, f"The setup command `{command}`", f"{recipe.activate}\n{command}")

    def _commit(self, sandbox: Sandbox, recipe: Recipe, files: list[TreeEntry]) -> None:
        add = "git add --all --force"
        if recipe.dependencies:
            names = [*(entry.name for entry in files), *changed_paths(recipe.seed_patch)]
            sandbox.write(listing := f"{sandbox.tmpdir}/names", os.fsencode("\0".join([*names, ""])))
            add = f"names={shlex.quote(listing)}{_ADD_ONLY_SOURCE}"
        self._run(sandbox, "git commit", f"add={shlex.quote(add)}{_COMMIT}")

    def _run(self, sandbox: Sandbox, what: str, script: str, error: type[InfraError] = InfraError) -> None:
        result = sandbox.run(script, timeout=self._timeout, max_output=4000)
        if not result.ok:
            how = f"took over {self._timeout:g} s (`build_timeout`)" if result.timed_out else "failed"
            raise error(without_passwords(f"{what} {how} in building the environment:\n{result.text}"))

    def _configured_index(self) -> PackageIndex:
        with self._index_lock:
            self._index = self._index or PackageIndex.configured()
            return self._index


def shell_script(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text()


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
