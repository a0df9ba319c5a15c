"""Applying a patch in a sandbox, in the ways that the official SWE-bench harness tries."""

import re
from shlex import quote

from scaffoldbench.grading.results import MAX_LOG_BYTES
from scaffoldbench.sandbox.protocol import Completed, Sandbox
from scaffoldbench.task.patches import changed_paths

NOT_APPLIED = "the patch did not apply"
APPLY_SECONDS = 600

_PATCHED_FILE = re.compile(r"^patching (?:file|symbolic link) (.+?)(?: \(\w+ from .*\))?$", re.MULTILINE)

# The official harness's attempts, in its order. None of them applies a patch in reverse.
_APPLY = r"""
reset() { git checkout -- . ; git clean -fd; }
git apply --verbose "$patch" ||
    { $keep_start; reset; git apply --verbose --3way "$patch"; } ||
    { reset; git apply --verbose --reject "$patch"; } ||
    { reset; QUOTING_STYLE=literal patch --batch --forward --fuzz=5 -p1 -i "$patch"; } ||
    git apply --check --reverse "$patch"
"""


def apply_patch(sandbox: Sandbox, patch: bytes, *, as_official: bool = False) -> Completed:
    if not patch.strip():
        return Completed(0, b"")
    path = f"{sandbox.tmpdir}/patch.diff"
    sandbox.write(path, patch)
    # The official reset between attempts also undoes the image's uncommitted edits, unless they are staged.
    keep_start = ":" if as_official else "git add --all"
    script = f"patch={quote(path)} keep_start='{keep_start}'{_APPLY}"
    return sandbox.run(script, timeout=APPLY_SECONDS, max_output=MAX_LOG_BYTES)


def apply_hidden_tests(sandbox: Sandbox, test_patch: bytes) -> Completed:
    if not test_patch.strip():
        return Completed(0, b"")
    path = f"{sandbox.tmpdir}/test.patch"
    sandbox.write(path, test_patch)
    return sandbox.run(f"git apply --verbose {quote(path)}", timeout=APPLY_SECONDS)


def undeclared_changes(patch: bytes, applied: Completed) -> list[str]:
    """Files changed by an indented, context or ed diff, which the check for tampering cannot read."""
    return sorted(set(_PATCHED_FILE.findall(applied.text)).difference(changed_paths(patch)))
