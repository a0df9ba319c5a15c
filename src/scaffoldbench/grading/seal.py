"""Sealing a repository: removing all git history that is no ancestor of HEAD, since it may hold the fix."""

from scaffoldbench.errors import InfraError
from scaffoldbench.files import cache_dir, content_hash
from scaffoldbench.sandbox.protocol import Sandbox

_GIT_SECONDS = 1800
_MAX_LISTING_BYTES = 64 << 20

_PREAMBLE = r"""
set -eo pipefail
export GIT_DIR=$PWD/.git GIT_NO_REPLACE_OBJECTS=1 LC_ALL=C
[[ -d .git ]] || { echo "$PWD has no .git folder"; exit 1; }
"""

# Ancestry decides, never a date. What it prints identifies the objects: their file names are checksums.
_DROP_REFS = r"""
rm -rf .git/{logs,worktrees,lost-found,rr-cache,rebase-*,info/grafts,info/refs,*_HEAD,*MSG,AUTO_MERGE}
git rev-parse --verify HEAD
refs() { git for-each-ref --format='delete %(refname)' "$@"; }
kept=$(refs --merged HEAD refs/heads refs/tags)
{ refs; echo "$kept"; } | sort | uniq -u | sed '/^$/d' |
    git -c core.hooksPath=/dev/null update-ref --no-deref --stdin
echo "$kept"
find .git/objects -type f | sort
"""

_DROP_OBJECTS = r"""
trap 'rm -f .git/reachable' EXIT
git rev-list --objects --all --indexed-objects > .git/reachable
stored=$(git cat-file --batch-all-objects --batch-check='%(objectname)' | wc -l)
if [[ ! -e .git/objects/info/alternates && $stored -eq $(wc -l < .git/reachable) ]]; then
    echo clean
    exit
fi
mkdir -p .git/kept/{pack,info}
git pack-objects -q --delta-base-offset --window=0 .git/kept/pack/pack < .git/reachable
rm -rf .git/objects
mv .git/kept .git/objects
git cat-file -e 'HEAD^{tree}'
"""


def seal(sandbox: Sandbox) -> None:
    """Drop later refs, reflogs and unreachable objects. A clean set of objects is walked only once."""
    known_clean = cache_dir("sealed") / content_hash(_run(sandbox, _DROP_REFS))
    if not known_clean.exists() and _run(sandbox, _DROP_OBJECTS).endswith(b"clean\n"):
        known_clean.touch()


def _run(sandbox: Sandbox, script: str) -> bytes:
    done = sandbox.run(_PREAMBLE + script, timeout=_GIT_SECONDS, max_output=_MAX_LISTING_BYTES)
    if not done.ok:
        raise InfraError(f"The task's git repository cannot be sealed: {done.text[-500:]}")
    return done.output
