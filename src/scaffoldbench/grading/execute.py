"""One run of a task's hidden tests on a patch, in a fresh sandbox."""

import re
from contextlib import closing
from dataclasses import replace
from shlex import quote

from scaffoldbench.grading.junit import read_report
from scaffoldbench.grading.results import BROKEN, TestRun, some
from scaffoldbench.grading.swebench_log import read_log
from scaffoldbench.grading.tampering import without_hidden_tests
from scaffoldbench.sandbox.protocol import Completed, Sandbox, SandboxBroken
from scaffoldbench.task.environment import Environment
from scaffoldbench.task.patches import changed_paths
from scaffoldbench.task.swebench_harness import OfficialGrader
from scaffoldbench.task.task import CommandTests, SwebenchTests, Task

MAX_LOG_BYTES = 256 << 20
NOT_APPLIED = "the patch did not apply"
_APPLY_SECONDS = 600

# With no path after it, this puts the whole tree back, and undoes what the image's last commit set up.
BARE_CHECKOUT = re.compile(r"^git checkout [0-9a-f]{7,40} *$", re.MULTILINE)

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


def run_tests(
    task: Task, patch: bytes, environment: Environment, *, network: bool, mend_script: bool = False
) -> TestRun:
    """`network` and `mend_script` concern SWE-bench rows alone. The patch may be empty."""
    is_row = isinstance(task.tests, SwebenchTests)
    with closing(environment.start(network=network and is_row)) as sandbox:
        try:
            outcome = _patch_and_run(task, patch, sandbox, as_official=is_row and not mend_script)
        except SandboxBroken as error:
            outcome = TestRun(fault=f"the tests broke their sandbox: {error}", repeatable=False)
    return replace(outcome, official=bool(outcome.official)) if is_row else outcome


def _patch_and_run(task: Task, patch: bytes, sandbox: Sandbox, *, as_official: bool) -> TestRun:
    if not as_official:
        patch = without_hidden_tests(task, patch)
    applied = _apply(sandbox, patch, as_official)
    if not applied.ok:
        return TestRun(applied.output, fault=NOT_APPLIED, repeatable=not applied.timed_out)
    if isinstance(task.tests, SwebenchTests):
        outcome = _run_script(task, task.tests, sandbox, as_official)
    else:
        assert isinstance(task.tests, CommandTests), "a Harbor task has no patch"
        outcome = _run_command(task, task.tests, sandbox)
    # `patch` also takes indented, context and ed diffs, in which machinery could be changed unnoticed.
    if unseen := sorted(set(_PATCHED_FILE.findall(applied.text)).difference(changed_paths(patch))):
        return replace(outcome, fault=f"the patch changes {some(unseen)} in a form that is no unified diff")
    return outcome


def _apply(sandbox: Sandbox, patch: bytes, as_official: bool) -> Completed:
    if not patch.strip():
        return Completed(0, b"")
    path = f"{sandbox.tmpdir}/patch.diff"
    sandbox.write(path, patch)
    # The official reset between attempts also undoes the image's uncommitted edits, unless they are staged.
    keep_start = ":" if as_official else "git add --all"
    script = f"patch={quote(path)} keep_start='{keep_start}'{_APPLY}"
    return sandbox.run(script, timeout=_APPLY_SECONDS, max_output=MAX_LOG_BYTES)


def _run_script(task: Task, tests: SwebenchTests, sandbox: Sandbox, as_official: bool) -> TestRun:
    script = OfficialGrader(tests.row).script
    if not as_official:
        script = BARE_CHECKOUT.sub("", script)
    path = f"{sandbox.tmpdir}/eval.sh"
    sandbox.write(path, script.encode(errors="replace"))
    done = sandbox.run(f"/bin/bash {quote(path)}", timeout=tests.timeout, max_output=MAX_LOG_BYTES)
    if done.timed_out:
        return _timed_out(done, tests.timeout)
    if done.omitted_bytes:
        return TestRun(done.output, fault=f"the tests printed more than {MAX_LOG_BYTES >> 20} MiB")
    return read_log(task, done.output)


def _run_command(task: Task, tests: CommandTests, sandbox: Sandbox) -> TestRun:
    if task.test_patch.strip():
        path = f"{sandbox.tmpdir}/test.patch"
        sandbox.write(path, task.test_patch)
        done = sandbox.run(f"git apply --verbose {quote(path)}", timeout=_APPLY_SECONDS)
        if not done.ok:
            fault = "the hidden tests did not apply"
            return TestRun(
                done.output, fault=fault, repeatable=not done.timed_out, hidden_tests_applied=False
            )
    report = f"{sandbox.tmpdir}/report.xml"
    done = sandbox.run(tests.command.replace("{report}", quote(report)), timeout=tests.timeout)
    if done.timed_out:
        return _timed_out(done, tests.timeout)
    outcome = TestRun(
        done.output, exit_code=done.exit_code, overwritten=frozenset(changed_paths(task.test_patch))
    )
    exited = f"the test command exited with status {done.exit_code}"
    expected = (*task.fail_to_pass, *task.pass_to_pass)
    if not tests.writes_report:
        return replace(
            outcome,
            tests=dict.fromkeys(expected if done.ok else (), "passed"),
            fault="" if done.ok else exited,
        )
    try:
        statuses = read_report(sandbox.read(report, limit=MAX_LOG_BYTES), expected)
    except (OSError, ValueError) as error:
        problem = "none was written" if isinstance(error, FileNotFoundError) else str(error)
        return replace(outcome, fault=f"{exited}, and its report cannot be read: {problem}")
    if not done.ok and not any(status in BROKEN for status in statuses.values()):
        return replace(outcome, tests=statuses, fault=f"{exited}, though its report shows no failure")
    if not expected and "passed" not in statuses.values():
        return replace(outcome, tests=statuses, fault="no test passed")
    return replace(outcome, tests=statuses)


def _timed_out(done: Completed, seconds: float) -> TestRun:
    return TestRun(done.output, fault=f"the tests timed out after {seconds:g} s", repeatable=False)
