"""The verifier of a task folder: runs `tests.command`, and reads its JUnit report or its exit code."""

from dataclasses import replace
from shlex import quote

from scaffoldbench.grading.apply import APPLY_SECONDS
from scaffoldbench.grading.junit import read_report
from scaffoldbench.grading.results import BROKEN, MAX_LOG_BYTES, TestRun
from scaffoldbench.grading.strict import StrictVerifier
from scaffoldbench.sandbox.protocol import Sandbox
from scaffoldbench.task.patches import changed_paths

DEFAULT_SECONDS = 600


class CommandVerifier(StrictVerifier):
    """Applies `test.patch` over the agent's patch, and runs the task's test command with no network."""

    def _run(self, sandbox: Sandbox, as_official: bool) -> TestRun:
        task, tests = self.task, self.task.tests
        seconds = tests.timeout or DEFAULT_SECONDS
        if task.test_patch.strip():
            path = f"{sandbox.tmpdir}/test.patch"
            sandbox.write(path, task.test_patch)
            done = sandbox.run(f"git apply --verbose {quote(path)}", timeout=APPLY_SECONDS)
            if not done.ok:
                fault = "the hidden tests did not apply"
                return TestRun(
                    done.output, fault=fault, repeatable=not done.timed_out, hidden_tests_applied=False
                )
        report = f"{sandbox.tmpdir}/report.xml"
        done = sandbox.run(tests.command.replace("{report}", quote(report)), timeout=seconds)
        if done.timed_out:
            return TestRun.timed_out(done, seconds)
        run = TestRun(
            done.output, exit_code=done.exit_code, overwritten=frozenset(changed_paths(task.test_patch))
        )
        exited = f"the test command exited with status {done.exit_code}"
        expected = (*task.fail_to_pass, *task.pass_to_pass)
        if not tests.writes_report:
            return replace(
                run,
                tests=dict.fromkeys(expected if done.ok else (), "passed"),
                fault="" if done.ok else exited,
            )
        try:
            statuses = read_report(sandbox.read(report, limit=MAX_LOG_BYTES), expected)
        except (OSError, ValueError) as error:
            problem = "none was written" if isinstance(error, FileNotFoundError) else str(error)
            return replace(run, fault=f"{exited}, and its report cannot be read: {problem}")
        if not done.ok and not any(status in BROKEN for status in statuses.values()):
            return replace(run, tests=statuses, fault=f"{exited}, though its report shows no failure")
        if not expected and "passed" not in statuses.values():
            return replace(run, tests=statuses, fault="no test passed")
        return replace(run, tests=statuses)
