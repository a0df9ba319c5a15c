"""Grading a Harbor task by its own verifier, in the sandbox that the agent has left."""

import json
import math
import shlex
from contextlib import closing, suppress
from dataclasses import replace

from scaffoldbench.errors import InfraError
from scaffoldbench.files import read_text
from scaffoldbench.grading.protocol import Verdict
from scaffoldbench.sandbox.protocol import Sandbox, SandboxBroken
from scaffoldbench.task.environment import Environment
from scaffoldbench.task.file_tree import entries
from scaffoldbench.task.task import HarborScript, HarborTests

REWARDS = "/logs/verifier"
MAX_REWARD_BYTES = 1 << 20
_SOLUTION_SECONDS = 3600
_CHORE_SECONDS = 600
# The folder itself stays, since the image's user may have no right to make it again.
_EMPTY_TESTS = (
    "if [ -d /tests ] && [ ! -L /tests ]; then rm -rf /tests/{*,.[!.]*,..?*}; else rm -f /tests; fi"
)


def start_sandbox(tests: HarborTests, environment: Environment) -> Sandbox:
    """With the folders that Harbor gives every task, and with neither tests nor solution."""
    sandbox = environment.start(network=tests.network)
    try:
        _chore(sandbox, f"mkdir -p {REWARDS} /logs/agent /logs/artifacts")
    except (OSError, SandboxBroken) as error:
        sandbox.close()
        raise InfraError(f"The sandbox failed before the agent started: {error}") from error
    return sandbox


def install(script: HarborScript, sandbox: Sandbox) -> str:
    """Put the script's folder at the top of the sandbox, and return the command that runs it."""
    folder = f"/{script.path.parent.name}"
    target = f"{folder}/{script.path.name}"
    chores = [f"chmod +x {target}"]
    for entry in entries(script.path.parent):
        path = f"{folder}/{entry.name}"
        # The script as text, so that a checkout with Windows line ends still runs.
        sandbox.write(path, read_text(script.path).encode() if path == target else entry.content)
        if entry.link and path != target:
            chores.append(
                shlex.join(["ln", "-sfn", "--", entry.content.decode(errors="surrogateescape"), path])
            )
        elif entry.executable:
            chores.append(shlex.join(["chmod", "+x", path]))
    _chore(sandbox, " && ".join(chores))
    return shlex.join(["env", "--", *(f"{name}={value}" for name, value in script.env.items()), target])


def install_solution(solution: HarborScript, sandbox: Sandbox) -> str:
    return f"DEBIAN_FRONTEND=noninteractive {install(solution, sandbox)}"


def verify(tests: HarborTests, sandbox: Sandbox) -> Verdict:
    """Resolved means a full reward. What an agent could have caused counts, a missing reward included."""
    assert tests.verifier, "a task with no verifier is refused when it is loaded"
    output = b""
    try:
        _chore(sandbox, f"mkdir -p {REWARDS} && rm -rf {REWARDS}/reward.json {REWARDS}/reward.txt")
        _chore(sandbox, _EMPTY_TESTS)
        done = sandbox.run(install(tests.verifier, sandbox), timeout=tests.timeout)
        output = done.output
        if done.timed_out:
            reason = f"the verifier timed out after {tests.timeout:g} s"
            return Verdict(False, reason=reason, output=output, repeatable=False)
        rewards = _read_rewards(sandbox)
    except (SandboxBroken, OSError, ValueError, RecursionError) as error:
        repeatable = not isinstance(error, SandboxBroken | OSError)
        return Verdict(False, reason=f"there is no reward: {error}", output=output, repeatable=repeatable)
    deciding = {"reward": rewards["reward"]} if "reward" in rewards else rewards
    short = [f"{name[:80]} is {value:g}" for name, value in deciding.items() if value < 1]
    return Verdict(not short, reason=", ".join(short[:10]), output=output)


def verify_afresh(tests: HarborTests, environment: Environment, solution: HarborScript | None) -> Verdict:
    """The verdict on a new sandbox, after the solution has run in it or with nothing done."""
    with closing(start_sandbox(tests, environment)) as sandbox:
        output = b""
        if solution:
            with suppress(SandboxBroken):  # which the verdict will say
                command = install_solution(solution, sandbox)
                output = sandbox.run(command, timeout=tests.agent_timeout or _SOLUTION_SECONDS).output
        verdict = verify(tests, sandbox)
    return replace(verdict, output=output + verdict.output)


def _read_rewards(sandbox: Sandbox) -> dict[str, float]:
    for name in ("reward.json", "reward.txt"):
        try:
            content = sandbox.read(f"{REWARDS}/{name}", limit=MAX_REWARD_BYTES)
        except FileNotFoundError:
            continue
        with suppress(ValueError, TypeError, AttributeError, OverflowError):
            rewards = json.loads(content) if name.endswith(".json") else {"reward": float(content)}
            if rewards and all(map(math.isfinite, rewards.values())):
                return dict(rewards)
        expected = "a map from names to numbers" if name.endswith(".json") else "a number"
        raise ValueError(f"{name} holds {content[:80].decode(errors='replace')!r}, which is not {expected}")
    raise ValueError(f"the verifier wrote neither reward.json nor reward.txt in {REWARDS}")


def _chore(sandbox: Sandbox, command: str) -> None:
    if not (done := sandbox.run(command, timeout=_CHORE_SECONDS)).ok:
        raise OSError(done.text[-500:].strip())
