"""Noticing, and undoing, changes to some of a repository's files."""

import shlex
from collections.abc import Iterator, Sequence

from scaffoldbench.sandbox.protocol import MAX_FILE_BYTES, Sandbox, SandboxBroken

_SECONDS = 600

# A git folder of its own keeps this apart from whatever the agent does to the index and the history.
# It sits inside `.git`, where neither `git clean` nor emptying /tmp reaches.
_PRELUDE = """\
set -eo pipefail
[ -d .git ] && home=$PWD/.git || home={tmpdir}
export GIT_DIR=$home/{name} GIT_WORK_TREE=$PWD GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
files() {{ git ls-files -z "$@" -- {pathspecs}; }}
changed() {{ files --modified && files --others --exclude-standard; }}
record() {{ git update-index -z --add --remove --replace --stdin; }}
"""
_START = """\
git init -q --template=
mkdir -p "$GIT_DIR/info"
echo '* -text -filter -ident -working-tree-encoding' >"$GIT_DIR/info/attributes"
printf '%s\\n' __pycache__ '*.pyc' .pytest_cache >"$GIT_DIR/info/exclude"
files --others --exclude-from="$GIT_DIR/info/exclude" | record
git write-tree >"$GIT_DIR/start"
"""
_UNDO = """\
files --others --exclude-standard | while IFS= read -rd '' path; do rm -rf -- "$path"; done
files --modified | git checkout-index -z -f -u --stdin
"""
_ACCEPT = """\
changed >"$GIT_DIR/changed"
record <"$GIT_DIR/changed"
git diff-index -z --cached --name-only "$(<"$GIT_DIR/start")"
"""


class ProtectedFiles:
    """Tracks the files that match some patterns, in a git directory of its own."""

    def __init__(self, sandbox: Sandbox, patterns: Sequence[str], name: str) -> None:
        self._sandbox = sandbox
        pathspecs = shlex.join(pathspec for pattern in patterns for pathspec in _pathspecs(pattern))
        self._prelude = _PRELUDE.format(tmpdir=shlex.quote(sandbox.tmpdir), name=name, pathspecs=pathspecs)
        self._run(_START)

    def undo(self) -> list[str]:
        """Restore the files that have changed, and return their paths."""
        if changed := self._run("changed"):
            self._run(_UNDO)
        return sorted(changed)

    def accept(self) -> list[str]:
        """The paths that changed since the last check, except those that are back to their first state."""
        changed = self._run("changed")
        return sorted(changed & self._run(_ACCEPT)) if changed else []

    def _run(self, script: str) -> set[str]:
        command = f"{self._prelude}{{\n{script}\n}} 2>/dev/null"
        done = self._sandbox.run(command, timeout=_SECONDS, max_output=MAX_FILE_BYTES)
        if not done.ok:
            raise SandboxBroken("The files that a rule protects can no longer be checked or put back.")
        return set(done.text.split("\0")) - {""}


def _pathspecs(pattern: str) -> Iterator[str]:
    name = pattern.rstrip("/")
    glob = name.removeprefix("./").lstrip("/") if "/" in name else f"**/{name}"
    yield from (f":(glob){glob}", f":(glob){glob}/**")
