"""Recording the state that an agent's repository starts in, and collecting its patch when it stops."""

import errno
import re
import uuid
from contextlib import closing
from dataclasses import dataclass
from shlex import quote

from scaffoldbench.errors import InfraError, TrialEnded
from scaffoldbench.grading.ignore_rules import CACHES, as_one_file, caches_and
from scaffoldbench.grading.protocol import Submission
from scaffoldbench.sandbox.protocol import Completed, Sandbox, SandboxBroken, Script
from scaffoldbench.task.environment import Environment
from scaffoldbench.task.patches import split_patch

MAX_PATCH_BYTES = 100 << 20
_MAX_PACK_BYTES = 2 << 30
_GIT_SECONDS = 600
_MAX_INLINE_BYTES = 4096

# A git directory of our own, which borrows the repository's objects and nothing else: no configuration,
# hook, attribute, index or ignore file of the agent's affects the patch.
_PRIVATE_GIT = r"""
set -eo pipefail
unset "${!GIT_@}"
export GIT_DIR=$own/git GIT_WORK_TREE=$PWD GIT_CONFIG_NOSYSTEM=1 HOME=$own XDG_CONFIG_HOME=$own
mkdir -p "$GIT_DIR"/{objects/info,objects/pack,refs,info}
echo 'ref: refs/heads/none' > "$GIT_DIR/HEAD"
echo '* -text -filter -ident !eol !diff !working-tree-encoding' > "$GIT_DIR/info/attributes"
# $own/submodules has three fields for each: its path, its tree and the folder of its objects.
each_submodule() {
    while IFS= read -rd '' path && read -rd '' subtree && IFS= read -rd '' objects; do
        "$1"
    done < "$own/submodules"
}
objects_of() { if [[ $objects == /* ]]; then echo "$objects"; else echo "$PWD/$objects"; fi; }
borrow() { { echo "$PWD/.git/objects"; each_submodule objects_of; } > "$GIT_DIR/objects/info/alternates"; }
# A submodule's files count as the repository's own.
graft() { git update-index --force-remove -- "$path"; git read-tree --prefix="$path/" "$subtree"; }
files() {
    while IFS= read -rd '' path; do
        if [[ $path == */ ]]; then  # a repository inside the repository
            find "./$path" -name .git -prune -o \( -type f -o -type l \) -print0
        elif [[ -f $path || -L $path ]]; then
            printf './%s\0' "$path"
        fi
    done
}
add() { files | git update-index --add --replace -z --stdin; }
refresh() { git update-index -q --refresh --ignore-submodules > /dev/null || true; }
untracked() { git ls-files -z --others --exclude-from="$own/ignored" "$@"; }
stage() {
    git add --update --ignore-errors || [[ $? == 1 ]]  # 1: something is no longer a file that git can hold
    untracked | add
}
difference() { git diff-index --cached --binary --patch --ignore-submodules "$1"; }
"""

_LIST_IGNORE_FILES = r"""
if [[ -f .gitmodules ]]; then
    # The objects' path is from the top, since a sandbox without isolation has a path of its own.
    env -u GIT_DIR -u GIT_WORK_TREE top="$(pwd -P)" git submodule --quiet foreach --recursive '
        objects=$(cd "$(git rev-parse --git-path objects)" && pwd -P)
        printf "%s\0" "$displaypath" "$(git rev-parse "HEAD^{tree}")" "${objects#"$top"/}"' || true
fi > "$own/submodules"
borrow
git --git-dir=.git rev-parse 'HEAD^{tree}' > "$own/tree"
git read-tree "$(< "$own/tree")"
each_submodule graft
git write-tree > "$own/grafted"
{
    printf '%s\0' .git/info/exclude
    git ls-files -z --cached --others --exclude-standard -- .gitignore '*/.gitignore'
} | while IFS= read -rd '' path; do
    if [[ -f $path ]]; then printf '%s\0%s\0' "$path" "$(tr -d '\0' < "$path")"; fi
done > "$own/rules"
"""

_RECORD_START = r"""
refresh
stage
difference "$(< "$own/grafted")" > "$own/patch"
untracked --ignored --directory > "$own/present"
date +%s.%N > "$own/time"
"""

_COLLECT = r"""
if [[ -f $own/pack ]]; then
    rm -rf "$GIT_DIR"/{index,objects/info/alternates,objects/??}
    git index-pack --stdin < "$own/pack" > /dev/null
else
    borrow
fi
git read-tree "$tree"
each_submodule graft
if [[ -s $own/uncommitted ]]; then git apply --cached --whitespace=nowarn "$own/uncommitted"; fi
if [[ -s $own/uncommitted || -s $own/submodules ]]; then tree=$(git write-tree); fi
refresh
# Before git spends minutes on compressing it.
huge=$(untracked --modified | files | xargs -0 sh -c 'find "$@" -prune -type f -size "+$0c"' "$limit")
if [[ $huge ]]; then exit "$too_large"; fi
stage
# A new file that the rules ignore belongs to the patch if the agent staged it by force.
staged() { GIT_INDEX_FILE=$PWD/.git/index git ls-files -z --cached --ignored --exclude-from="$own/$1"; }
if [[ -f .git/index ]] && staged ignored > "$own/forced" && [[ -s $own/forced ]]; then
    # Listing the artefacts twice makes `uniq -u` subtract them.
    { cat "$own/forced" && staged artefacts && staged artefacts; } | sort -z | uniq -zu | add || true
fi
difference "$tree" > "$own/patch"
echo "$tree" > "$own/tree"
{
    untracked --ignored --directory
    git ls-files -z --stage | sed -zn 's/^160000[^\t]*\t//p'  # submodules that git could not read
} | sed -z 's|^|./|' | xargs -0 sh -c '[ $# = 0 ] || find "$@" \( '"$caches"' \) -prune -o \
    ! -type d -newermt "@$0" -print0' "$since" 2> /dev/null | head -c 1000000 > "$own/left" || true
"""

_AS_BINARY = r"""
echo '* -diff' >> "$GIT_DIR/info/attributes"
difference "$(< "$own/tree")" > "$own/patch"
"""


@dataclass(frozen=True)
class StartingState:
    """The state that the agent started in. Nothing of it is kept in the sandbox, where it could be lost."""

    tree: str
    uncommitted: bytes
    """What the image's files held beyond `tree`, as a patch."""
    ignored: bytes
    """The repository's ignore rules, as one file."""
    artefacts: tuple[bytes, ...]
    """The ignored files and folders that were there already."""
    submodules: bytes
    time: str
    """By the sandbox's clock."""


class _PrivateGit:
    """A folder outside the repository, and git commands that keep their state in it."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.folder = f"{sandbox.tmpdir}/patch-{uuid.uuid4().hex}"
        self._unwritten = ""

    def run(self, script: str) -> Completed:
        whole = Script(f"own={quote(self.folder)}\n{_PRIVATE_GIT}{self._unwritten}{script}")
        self._unwritten = ""
        return self.sandbox.run(whole, timeout=_GIT_SECONDS)

    def read(self, name: str, limit: int | None = None) -> bytes:
        return self.sandbox.read(f"{self.folder}/{name}", limit=limit or MAX_PATCH_BYTES)

    def write(self, name: str, data: bytes) -> None:
        """A small file is written by the next script, which needs no process for it."""
        if len(data) > _MAX_INLINE_BYTES:
            self.sandbox.write(f"{self.folder}/{name}", data)
        else:
            escaped = re.sub(rb"[^\w ./*!\n]", lambda found: b"\\%03o" % found[0][0], data).decode()
            self._unwritten += f"printf '{escaped}' > \"$own/{name}\"\n"


def record_start(sandbox: Sandbox) -> StartingState:
    """Read the state that the agent starts in, which its patch will be taken against."""
    git = _PrivateGit(sandbox)
    _require_success(git.run(_LIST_IGNORE_FILES))
    ignored = as_one_file(git.read("rules")) + CACHES
    git.write("ignored", ignored)
    _require_success(git.run(_RECORD_START))
    start = StartingState(
        tree=git.read("tree").decode().strip(),
        uncommitted=git.read("patch", _MAX_PACK_BYTES),
        ignored=ignored,
        artefacts=tuple(git.read("present").split(b"\0")[:-1]),
        submodules=git.read("submodules"),
        time=git.read("time").decode().strip(),
    )
    sandbox.run(Script(f"exec rm -rf {quote(git.folder)}"), timeout=_GIT_SECONDS)
    return start


def collect_patch(sandbox: Sandbox, start: StartingState, environment: Environment) -> Submission:
    """The difference between the files now and at the start, whatever the agent has done to git.

    `environment` is started only if the agent has destroyed the repository's objects.
    Raises `TrialEnded` when there can be no patch: `patch_too_large`, or `sandbox_broken`.
    """
    git = _PrivateGit(sandbox)
    try:
        git.write("ignored", start.ignored)
        git.write("uncommitted", start.uncommitted)
        git.write("artefacts", caches_and(start.artefacts))
        git.write("submodules", start.submodules)
        caches = " -o ".join(f"-name {quote(rule.rstrip('/'))}" for rule in CACHES.decode().split())
        script = (
            f"tree={start.tree} since={start.time} caches={quote(caches)} "
            f"limit={MAX_PATCH_BYTES} too_large={errno.EFBIG}{_COLLECT}"
        )
        done = git.run(script)
        if not done.ok and done.exit_code != errno.EFBIG:
            git.write("pack", _objects(start, environment))
            done = git.run(script)
        if not done.ok:
            raise OSError(done.exit_code, done.text[-500:])
        left_out = (path.decode(errors="replace")[2:] for path in git.read("left").split(b"\0")[:-1])
        return Submission(_as_utf8(git.read("patch"), git), left_out=tuple(sorted(left_out)))
    except OSError as error:
        if error.errno == errno.EFBIG:
            raise TrialEnded("patch_too_large", f"The patch is over {MAX_PATCH_BYTES >> 20} MiB.") from error
        raise SandboxBroken(f"The patch cannot be collected: {error.strerror or error}") from error


def _require_success(done: Completed) -> None:
    if not done.ok:
        raise InfraError(f"The state of the task's git repository cannot be read: {done.text[-500:]}")


def _objects(start: StartingState, environment: Environment) -> bytes:
    with closing(environment.start()) as sandbox:
        git = _PrivateGit(sandbox)
        git.write("submodules", start.submodules)
        trees = " ".join([start.tree, *(tree.decode() for tree in start.submodules.split(b"\0")[1::3])])
        _require_success(
            git.run(f'borrow; printf "%s\\n" {trees} | git pack-objects -q --revs --stdout > "$own/pack"')
        )
        return git.read("pack", _MAX_PACK_BYTES)


def _as_utf8(patch: bytes, git: _PrivateGit) -> bytes:
    """Give files in other encodings as binary patches, which a predictions file, being JSON, can carry."""
    if _is_utf8(patch) or not git.run(_AS_BINARY).ok:
        return patch
    pairs = zip(split_patch(patch), split_patch(git.read("patch")), strict=True)
    return b"".join(bytes(text if _is_utf8(bytes(text)) else binary) for text, binary in pairs)


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data
