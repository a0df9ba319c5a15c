import hashlib
import io
import subprocess
import tarfile
import threading
import uuid
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import docker
import pytest

from scaffoldbench.config import validate
from scaffoldbench.errors import InfraError, InputError
from scaffoldbench.task.fetch_source import source_files
from scaffoldbench.task.file_tree import TreeEntry, pack, pack_tree, tree_hash
from scaffoldbench.task.recipe import FolderSource, GitSource, Recipe, SdistSource
from tests.support.registry import bare_shell
from tests.support.sandboxes import (
    KINDS,
    environment_with,
    environments,
    open_environments,
    recipe_with,
    sandbox_with,
)

SEED = b"--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n-x = 'right'\n+x = 'wrong'\n"
# Without bubblewrap, /tmp is this machine's, and the sandbox's own is at $TMPDIR.
TMP = '"${TMPDIR:-/tmp}"'


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SCAFFOLDBENCH_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Puts a file on a package index on loopback, which pip is told to use with a password."""
    root = tmp_path / "index"
    root.mkdir()
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    for name in ("PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_NO_INDEX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    monkeypatch.setenv("PIP_INDEX_URL", f"http://user:hunter2@127.0.0.1:{server.server_port}")

    def publish(project, name, data):
        (root / project).mkdir(exist_ok=True)
        (root / project / name).write_bytes(data)
        return hashlib.sha256(data).hexdigest()

    yield publish
    server.shutdown()
    server.server_close()


def zipped(files):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as packed:
        for name, content in files.items():
            packed.writestr(name, content)
    return archive.getvalue()


def contents(source):
    return {entry.name: entry.content for entry in source_files(source)}


def git(folder, *arguments):
    command = ["git", "-C", folder, "-c", "user.name=T", "-c", "user.email=t@localhost", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def test_a_hash_follows_content_and_not_place(tmp_path):
    files = {"a.py": "1", "Dockerfile": "FROM x"}
    first, again = recipe_with(files), recipe_with({**files, "__pycache__/a.pyc": "x", ".DS_Store": "x"})
    assert first.hash == again.hash
    built_in = [Recipe(dockerfile=recipe.source.path / "Dockerfile").hash for recipe in (first, again)]
    assert built_in[0] == built_in[1]
    assert len({Recipe(source=GitSource(git=url, commit="a" * 40)).hash for url in ("/a", "/b")}) == 1
    others = [
        recipe_with({**files, "a.py": "2"}),
        recipe_with({**files, "b.py": ""}),
        *(recipe_with(files, **{key: ("x",)}) for key in ("apt", "pip", "setup")),
        recipe_with(files, seed_patch=b"\xff"),
        recipe_with(files, env={"A": "1"}),
    ]
    (again.source.path / "a.py").chmod(0o755)
    assert len({recipe.hash for recipe in [first, again, *others]}) == len(others) + 2
    assert Recipe(dockerfile=others[0].source.path / "Dockerfile").hash != built_in[0]


def test_a_repositorys_ignored_files_stay_out_and_a_packed_tree_keeps_its_hash(tmp_path):
    folder = recipe_with({".gitignore": ".env", ".env": "KEY=1", "bin/run": "#!/bin/sh"}).source.path
    (folder / "link").symlink_to("bin")
    git(folder, "init")
    assert set(contents(FolderSource(path=folder))) == {".gitignore", "bin/run", "link"}
    with tarfile.open(fileobj=io.BytesIO(pack_tree(folder))) as tar:
        tar.extractall(tmp_path, filter="tar")
    assert tree_hash(tmp_path) == tree_hash(folder)


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (GitSource, {"git": "x", "commit": "main"}, "git rev-parse"),
        (SdistSource, {"sdist": "x>=1", "sha256": "0" * 64}, "name==version"),
        (SdistSource, {"sdist": "x==1", "sha256": "../x"}, "sha256sum"),
        (Recipe, {"workdir": "src"}, "absolute"),
    ],
)
def test_what_is_not_pinned_is_refused(model, data, message):
    with pytest.raises(InputError, match=message):
        validate(model, data, "task.toml")


@pytest.mark.usefixtures("own_cache")
def test_a_commit_comes_whole_and_without_its_future():
    files = {".gitattributes": "t.py export-ignore\n*.txt eol=crlf\n", "t.py": "test", "a.txt": "one\n"}
    folder = recipe_with(files).source.path
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "first")
    source = GitSource(git=str(folder), commit=git(folder, "rev-parse", "HEAD"))
    (folder / "t.py").write_text("later")
    git(folder, "commit", "-am", "second")
    assert contents(source) == {name: text.encode() for name, text in files.items()}
    with pytest.raises(InputError, match="cannot be fetched"):
        contents(GitSource(git=str(folder), commit="1" * 40))


@pytest.mark.usefixtures("own_cache")
def test_an_sdist_comes_from_the_configured_index_and_is_checked(publish):
    digest = publish("my-lib", "my_lib-1.0.zip", zipped({"my_lib-1.0/setup.py": "raise SystemExit(1)"}))
    assert set(contents(SdistSource(sdist="My.Lib==1.0", sha256=digest))) == {"setup.py"}
    with pytest.raises(InputError, match=digest):
        contents(SdistSource(sdist="my-lib==1.0", sha256="0" * 64))
    with pytest.raises(InfraError, match="No sdist of absent==1") as raised:
        contents(SdistSource(sdist="absent==1", sha256="0" * 64))
    assert "hunter2" not in str(raised.value)
    digest = publish("escape", "escape-1.tar.gz", pack([TreeEntry("escape-1/../../x", b"")]))
    with pytest.raises(InputError, match="outside the archive"):
        contents(SdistSource(sdist="escape==1", sha256=digest))


@pytest.mark.parametrize("kind", KINDS)
def test_a_seeded_repository_has_no_trace_of_the_fix(kind):
    files = {"a.py": "x = 'right'\n", ".gitignore": "*.py\n"}
    recipe = {"seed_patch": SEED, "setup": ("echo $A $B >made",), "env": {"A": "a"}, "activate": "export B=b"}
    with sandbox_with(files, kind, **recipe) as sandbox:
        assert sandbox.run("cat made; git ls-files", timeout=60).text == "a b\n.gitignore\na.py\n"
        everything = f"git cat-file --batch-all-objects --batch; grep -r '' {TMP} {sandbox.tmpdir}"
        output = sandbox.run(everything, timeout=60).text
    assert "wrong" in output
    assert "right" not in output


@pytest.mark.parametrize("kind", KINDS)
def test_no_time_tells_a_seeded_file_or_its_folder_from_the_others(kind):
    files = {"src/a.py": "x = 'right'\n", "src/b.py": "", "docs/c.md": ""}
    with sandbox_with(files, kind, seed_patch=SEED.replace(b"/a.py", b"/src/a.py")) as sandbox:
        times = sandbox.run("find src docs -printf '%T@\\n'", timeout=60).text.split()
    assert (len(times), len(set(times))) == (5, 1)


@pytest.mark.parametrize("kind", [*KINDS, "unisolated"])
@pytest.mark.usefixtures("own_cache")
@pytest.mark.slow
def test_requirements_are_installed_once_and_the_password_is_not_kept(kind, publish):
    version = f"1.{uuid.uuid4().int % 10**9}"
    info = f"tool-{version}.dist-info"
    wheel = {
        "tool.py": "def main():\n    import local\n    print(local.x)\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: tool\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": "[console_scripts]\ntool = tool:main\n",
        f"{info}/RECORD": "",
    }
    publish("tool", f"tool-{version}-py3-none-any.whl", zipped(wheel))
    editable = "echo $PWD >$(echo $VIRTUAL_ENV/lib/*/site-packages)/local.pth"
    recipes = [
        recipe_with({"local.py": f"x = {n}"}, pip=(f"tool=={version}",), setup=(editable,)) for n in "01"
    ]
    said = []
    with open_environments(kind, said.append) as opened, ThreadPoolExecutor() as pool:
        built = list(pool.map(opened.prepare, recipes * 2))
        sandbox = built[1].start()
        sandbox.write("local.py", b"x = 'edited'")
        assert sandbox.run("cd / && tool", timeout=60).text == "edited\n"
        kept = sandbox.run(f"env; grep -r '' ~/.config ~/.cache {TMP} {sandbox.tmpdir}", timeout=60).text
    assert "hunter2" not in kept
    assert [line.split()[0] for line in said if "base" not in line] == ["Installing", "Building", "Building"]
    with open_environments(kind, pytest.fail) as again:
        assert again.prepare(recipes[0]).id == built[0].id
    if kind == "docker":
        with closing(docker.from_env()) as client:
            layer = client.api.inspect_image(built[0].id)["Parent"]
            assert "hunter2" not in str(client.api.inspect_image(layer))
            for image in (built[0].id, built[1].id, layer):
                client.api.remove_image(image)


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ({"setup": ("echo the reason; false",)}, r"(?s)setup command.*the reason"),
        ({"seed_patch": SEED}, r"(?s)seed patch.*does not apply"),
    ],
)
def test_a_failed_build_says_why_and_is_not_cached(recipe, message):
    for _ in range(2):
        with pytest.raises(InfraError, match=message):
            environment_with({"a.py": "other\n"}, **recipe)


@pytest.mark.parametrize("activate", ["echo no such env; false", "echo no such env; exit 0"])
def test_a_failed_activation_is_found_before_the_first_command(activate):
    with pytest.raises(InfraError, match=r"(?s)cannot be activated.*:\nno such env"):
        environment_with({"a.py": ""}, activate=activate).start()


def test_activation_runs_once_and_outlasts_the_channel():
    activate = "echo once >>count; echo noise; set -e; cd /; export A=$'a\\nb'; f() { echo f; }; export -f f"
    with sandbox_with({"a.py": ""}, activate=activate) as sandbox:
        sandbox.run("kill -9 $(ps -o ppid= -p $PPID); sleep 999", timeout=120)
        assert sandbox.run('false; echo "$A"; f; cat count', timeout=60).text == "a\nb\nf\nonce\n"
        assert sandbox.spawn("echo $A").receive(60) == b"a b\n"


@pytest.mark.docker
def test_a_dockerfile_is_built_in_its_folder():
    opened = environments("docker")
    files = {
        "Dockerfile": 'FROM scratch\nADD root.tar /\nENV A=1\nUSER 1234\nENTRYPOINT ["false"]\n',
        "root.tar": pack([*bare_shell(), TreeEntry("app/note", b"copied")]),
        "Bad": "FROM scratch\nCOPY absent /",
    }
    folder = recipe_with(files).source.path
    with closing(opened.prepare(Recipe(dockerfile=folder / "Dockerfile", workdir="/app")).start()) as sandbox:
        assert sandbox.run("echo $A; cat note", timeout=60).text == "1\ncopied"
    with pytest.raises(InfraError, match=r"(?s)Bad cannot be built.*absent"):
        opened.prepare(Recipe(dockerfile=folder / "Bad"))


def test_an_image_that_was_removed_is_built_again():
    opened, recipe = environments("local"), recipe_with({"a.txt": uuid.uuid4().hex})
    opened.backend.discard(opened.prepare(recipe).id)
    with closing(opened.prepare(recipe).start()) as sandbox:
        assert sandbox.run("test -f a.txt", timeout=60).ok
