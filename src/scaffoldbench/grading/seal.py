"""Sealing a repository: removing all git history that is no ancestor of HEAD, since it may hold the fix."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from scaffoldbench.errors import InfraError
from scaffoldbench.files import cache_dir, content_hash
from scaffoldbench.sandbox.protocol import Sandbox, Script
from scaffoldbench.task.environment import Environment

TakeSnapshot = Callable[[Sandbox], Environment]

_GIT_SECONDS = 1800
_MAX_LISTING_BYTES = 64 << 20

_PREAMBLE = r"""
set -eo pipefail
export GIT_NO_REPLACE_OBJECTS=1 LC_ALL=C
[[ -d .git ]] || { echo "$PWD has no .git folder"; exit 1; }
"""

# Calls `seal` in the git folder of the repository, and in that of each submodule.
_IN_EACH = r"""
in_folder() { (cd "$1"; export GIT_DIR=$PWD; seal); }
in_folder .git
if [[ -f .gitmodules ]]; then
    { git submodule --quiet foreach --recursive 'git rev-parse --absolute-git-dir' || true; } |
        while IFS= read -r folder; do in_folder "$folder" < /dev/null; done
fi
"""

# Ancestry decides, never a date. What it prints identifies the objects: their file names are checksums.
_DROP_REFS = r"""
rm -rf ./{logs,worktrees,lost-found,rr-cache,rebase-*,info/grafts,info/refs,*_HEAD,*MSG,AUTO_MERGE}
git rev-parse --verify HEAD
refs() { git for-each-ref --format='delete %(refname)' "$@"; }
kept=$(refs --merged HEAD refs/heads refs/tags)
{ refs; echo "$kept"; } | sort | uniq -u | sed '/^$/d' |
    git -c core.hooksPath=/dev/null update-ref --no-deref --stdin
echo "$kept"
find objects -type f | sort
"""

_DROP_OBJECTS = r"""
trap 'rm -f reachable' EXIT
git rev-list --objects --all --indexed-objects > reachable
stored=$(git cat-file --batch-all-objects --batch-check='%(objectname)' | wc -l)
if [[ ! -e objects/info/alternates && $stored -eq $(wc -l < reachable) ]]; then
    exit
fi
mkdir -p kept/{pack,info}
git pack-objects -q --delta-base-offset --window=0 kept/pack/pack < reachable
rm -rf objects
mv kept objects
git cat-file -e 'HEAD^{tree}'
echo repacked
"""


def seal(sandbox: Sandbox) -> bool:
    """Drop later refs, reflogs and unreachable objects. Returns whether it had to repack, which is slow.

    A clean set of objects is walked only once.
    """
    known_clean = _marker(_run(sandbox, _DROP_REFS))
    if known_clean.exists():
        return False
    if repacked := b"repacked" in _run(sandbox, _DROP_OBJECTS):
        known_clean = _marker(_run(sandbox, _DROP_REFS))
    known_clean.touch()
    return repacked


def sealed_snapshot(environment: Environment, workdir: str, snapshot: TakeSnapshot) -> Environment | None:
    """A snapshot that is sealed already, if the environment's repository has later history."""
    needs_none = _marker(environment.id, workdir)
    if needs_none.exists():
        return None
    with closing(environment.start(background=True)) as sandbox:
        if seal(sandbox):
            return snapshot(sandbox)
    needs_none.touch()
    return None


def _marker(*content: str | bytes) -> Path:
    return cache_dir("sealed") / content_hash(*content)


def _run(sandbox: Sandbox, script: str) -> bytes:
    script = f"{_PREAMBLE}seal() {{{script}}}{_IN_EACH}"
    done = sandbox.run(Script(script), timeout=_GIT_SECONDS, max_output=_MAX_LISTING_BYTES)
    if not done.ok:
        raise InfraError(f"The task's git repository cannot be sealed: {done.text[-500:]}")
    return done.output
