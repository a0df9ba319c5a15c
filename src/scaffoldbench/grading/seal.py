"""Sealing a repository: removing all git history that is no ancestor of HEAD, since it may hold the fix."""

from scaffoldbench.errors import InfraError
from scaffoldbench.files import cache_dir, content_hash
from scaffoldbench.sandbox.protocol import Sandbox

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


def seal(sandbox: Sandbox) -> None:
    """Drop later refs, reflogs and unreachable objects. A clean set of objects is walked only once."""
    known_clean = cache_dir("sealed") / content_hash(_run(sandbox, _DROP_REFS))
    if not known_clean.exists() and b"repacked" not in _run(sandbox, _DROP_OBJECTS):
        known_clean.touch()


def _run(sandbox: Sandbox, script: str) -> bytes:
    script = f"{_PREAMBLE}seal() {{{script}}}{_IN_EACH}"
    done = sandbox.run(script, timeout=_GIT_SECONDS, max_output=_MAX_LISTING_BYTES)
    if not done.ok:
        raise InfraError(f"The task's git repository cannot be sealed: {done.text[-500:]}")
    return done.output
