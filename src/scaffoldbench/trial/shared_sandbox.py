"""One sandbox for several agents, for as long as they all do the same.

Each agent runs in its own thread. Before every operation it waits until the others have submitted theirs.
Equal operations run once. Agents whose operations differ continue in a snapshot of the sandbox.
"""

import copy
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from scaffoldbench.model.protocol import Model
from scaffoldbench.sandbox.protocol import MAX_FILE_BYTES, MAX_OUTPUT_BYTES, Completed, Process, Sandbox

T = TypeVar("T")

Fork = Callable[[Sandbox, ExitStack], Sandbox]
"""Starts a copy of a sandbox, and puts its removal on the stack."""


@dataclass(eq=False)
class _PendingOp:
    member: "SharedSandbox"
    key: object
    assigned: Future[tuple["SharedSandbox", Future[Any]]] = field(default_factory=Future)
    """Set once every member has submitted one: the member that runs it, and its result."""


class Branch:
    """The agents that have done the same so far, and their sandbox. The last to leave closes `cleanup`."""

    def __init__(self, sandbox: Sandbox, model: Model, fork: Fork, cleanup: ExitStack) -> None:
        self.sandbox = sandbox
        self.model = model
        self._fork = fork
        self._cleanup = cleanup
        self._members: list[SharedSandbox] = []
        self._pending: list[_PendingOp] = []
        self._lock = threading.Lock()

    def join(self) -> "SharedSandbox":
        self._members.append(member := SharedSandbox(self))
        return member

    def submit(self, op: _PendingOp) -> None:
        with self._lock:
            self._pending.append(op)
            self._decide()

    def leave(self, member: "SharedSandbox") -> None:
        with self._lock:
            self._members.remove(member)
            self._decide()
            if not self._members:
                self._cleanup.close()

    def _decide(self) -> None:
        if not self._pending or len(self._pending) < len(self._members):
            return
        ops = sorted(self._pending, key=lambda op: self._members.index(op.member))
        self._pending = []
        staying, *departing = _group_by_key(ops)
        # Copies come first: those who stay are about to change the sandbox.
        for group in departing:
            try:
                self._branch_off([op.member for op in group])
            except Exception as error:
                for op in group:
                    op.assigned.set_exception(error)
            else:
                _assign(group)
        _assign(staying)

    def _branch_off(self, members: list["SharedSandbox"]) -> None:
        with ExitStack() as cleanup:
            sandbox = self._fork(self.sandbox, cleanup)
            branch = Branch(sandbox, copy.copy(self.model), self._fork, cleanup.pop_all())
        for member in members:
            self._members.remove(member)
            branch._members.append(member)
            member.branch = branch


def _group_by_key(ops: list[_PendingOp]) -> list[list[_PendingOp]]:
    groups: list[list[_PendingOp]] = []
    for op in ops:
        if group := next((group for group in groups if group[0].key == op.key), None):
            group.append(op)
        else:
            groups.append([op])
    return groups


def _assign(group: list[_PendingOp]) -> None:
    result: Future[Any] = Future()
    for op in group:
        op.assigned.set_result((group[0].member, result))


class SharedSandbox:
    """The `Sandbox` of one member of a branch."""

    def __init__(self, branch: Branch) -> None:
        self.branch = branch
        self.off_the_clock: Callable[[], AbstractContextManager[None]] = nullcontext
        self._one_at_a_time = threading.Lock()
        self.workdir = branch.sandbox.workdir
        self.tmpdir = branch.sandbox.tmpdir

    def run_once(self, key: object, act: Callable[[Branch], T]) -> T:
        """The result of `act`, which one member runs for all that submit the same `key`."""
        with self._one_at_a_time:
            op = _PendingOp(self, key)
            with self.off_the_clock():  # a trial that runs alone waits neither for others nor for snapshots
                self.branch.submit(op)
                runner, result = op.assigned.result()
            if runner is self:
                try:
                    result.set_result(act(self.branch))
                except BaseException as error:
                    result.set_exception(error)
            return cast(T, result.result())

    def run(self, command: str, *, timeout: float, max_output: int = MAX_OUTPUT_BYTES) -> Completed:
        return self.run_once(
            ("run", command, max_output),
            lambda branch: branch.sandbox.run(command, timeout=timeout, max_output=max_output),
        )

    def read(self, path: str, *, limit: int = MAX_FILE_BYTES) -> bytes:
        return self.run_once(("read", path, limit), lambda branch: branch.sandbox.read(path, limit=limit))

    def write(self, path: str, data: bytes) -> None:
        self.run_once(("write", path, data), lambda branch: branch.sandbox.write(path, data))

    def spawn(self, command: str) -> Process:
        # A snapshot holds no processes, so each member gets its own sandbox before it starts one.
        return self.run_once(self, lambda branch: branch.sandbox.spawn(command))

    def close(self) -> None:
        with suppress(ValueError):  # it has left already
            self.branch.leave(self)
