"""Shared prefixes: agents that do the same things share one sandbox and one bill, until they differ.

Each agent runs the ordinary loop in its own thread. Before every model call and sandbox operation it
states its wish and waits for the others. Equal wishes are carried out once. Agents whose wishes differ
go on in a snapshot of the sandbox. An agent on its own is a group of one, and never waits.
"""

import copy
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from scaffoldbench.model.budget import Budget
from scaffoldbench.model.ledger import Ledger
from scaffoldbench.model.protocol import Model
from scaffoldbench.model.rate_limiter import RateLimiter
from scaffoldbench.record.events import Call, Role
from scaffoldbench.record.manifest import Limits
from scaffoldbench.record.messages import Reply, Request
from scaffoldbench.record.trace import TraceWriter
from scaffoldbench.sandbox.protocol import MAX_FILE_BYTES, MAX_OUTPUT_BYTES, Completed, Process, Sandbox

T = TypeVar("T")

Fork = Callable[[Sandbox, ExitStack], Sandbox]
"""Starts a copy of a sandbox, and puts its removal on the stack."""


@dataclass(eq=False)
class _Wish:
    member: "Member"
    what: object
    granted: Future[tuple["Member", Future[Any]]] = field(default_factory=Future)
    """Once all have wished: who carries it out, and where the result will be."""


class Branch:
    """The agents that have not differed so far. The last to leave unwinds `cleanup`."""

    def __init__(self, sandbox: Sandbox, model: Model, fork: Fork, cleanup: ExitStack) -> None:
        self.sandbox = sandbox
        self.model = model
        self._fork = fork
        self._cleanup = cleanup
        self._members: list[Member] = []
        self._wishes: list[_Wish] = []
        self._lock = threading.Lock()

    def join(self) -> "Member":
        self._members.append(member := Member(self))
        return member

    def wish(self, wish: _Wish) -> None:
        with self._lock:
            self._wishes.append(wish)
            self._decide()

    def leave(self, member: "Member") -> None:
        with self._lock:
            self._members.remove(member)
            self._decide()
            if not self._members:
                self._cleanup.close()

    def _decide(self) -> None:
        if not self._wishes or len(self._wishes) < len(self._members):
            return
        wishes = sorted(self._wishes, key=lambda wish: self._members.index(wish.member))
        self._wishes = []
        staying, *departing = _alike(wishes)
        # Copies come first: those who stay are about to change the sandbox.
        for group in departing:
            try:
                self._branch_off([wish.member for wish in group])
            except Exception as error:
                for wish in group:
                    wish.granted.set_exception(error)
            else:
                _grant(group)
        _grant(staying)

    def _branch_off(self, members: list["Member"]) -> None:
        with ExitStack() as cleanup:
            sandbox = self._fork(self.sandbox, cleanup)
            branch = Branch(sandbox, copy.copy(self.model), self._fork, cleanup.pop_all())
        for member in members:
            self._members.remove(member)
            branch._members.append(member)
            member.branch = branch


def _alike(wishes: list[_Wish]) -> list[list[_Wish]]:
    groups: list[list[_Wish]] = []
    for wish in wishes:
        if group := next((group for group in groups if group[0].what == wish.what), None):
            group.append(wish)
        else:
            groups.append([wish])
    return groups


def _grant(group: list[_Wish]) -> None:
    result: Future[Any] = Future()
    for wish in group:
        wish.granted.set_result((group[0].member, result))


class Member:
    """One agent's place in a branch. To that agent it is the `Sandbox`."""

    def __init__(self, branch: Branch) -> None:
        self.branch = branch
        self.model = branch.model
        self.ledger: Ledger | None = None
        self.workdir = branch.sandbox.workdir
        self.tmpdir = branch.sandbox.tmpdir

    def together(self, what: object, act: Callable[[Branch], T]) -> T:
        """The result of `act`, which one member runs for all that wish for the same `what`."""
        wish = _Wish(self, what)
        since = time.monotonic()
        self.branch.wish(wish)
        doer, result = wish.granted.result()
        if self.ledger:  # waiting for the others and for snapshots is no part of a trial that runs alone
            self.ledger.waited += time.monotonic() - since
        if doer is self:
            try:
                result.set_result(act(self.branch))
            except BaseException as error:
                result.set_exception(error)
        return cast(T, result.result())

    def run(self, command: str, *, timeout: float, max_output: int = MAX_OUTPUT_BYTES) -> Completed:
        return self.together(
            ("run", command, max_output),
            lambda branch: branch.sandbox.run(command, timeout=timeout, max_output=max_output),
        )

    def read(self, path: str, *, limit: int = MAX_FILE_BYTES) -> bytes:
        return self.together(("read", path, limit), lambda branch: branch.sandbox.read(path, limit=limit))

    def write(self, path: str, data: bytes) -> None:
        self.together(("write", path, data), lambda branch: branch.sandbox.write(path, data))

    def spawn(self, command: str) -> Process:
        # A snapshot holds no processes, so each member gets its own sandbox before it starts one.
        return self.together(self, lambda branch: branch.sandbox.spawn(command))

    def close(self) -> None:
        with suppress(ValueError):  # it has left already
            self.branch.leave(self)


@dataclass
class _Answer:
    payer: Ledger
    calls: list[Call]
    outcome: Reply | Exception


class SharingLedger(Ledger):
    """Is charged for every call as if it were alone, and pays only for those that it makes."""

    def __init__(
        self, member: Member, limits: Limits, budget: Budget, limiter: RateLimiter, cancel: threading.Event
    ) -> None:
        super().__init__(limits, budget, limiter, cancel)
        self.member = member
        member.ledger = self

    def ask(self, model: Model, request: Request, trace: TraceWriter, role: Role = "agent") -> Reply:
        def call(branch: Branch) -> _Answer:
            # A scripted model remembers its place, so each branch has its own copy.
            own_copy = branch.model if model is self.member.model else model
            before = trace.events_written
            outcome: Reply | Exception
            try:
                outcome = Ledger.ask(self, own_copy, request, trace, role)
            except Exception as error:
                outcome = error
            return _Answer(self, trace.so_far(before).all(Call), outcome)

        asked_at, waited_before = time.monotonic(), self.waited
        answer = self.member.together(("ask", model.name, role, request), call)
        if answer.payer is not self:
            replying = sum(made.seconds for made in answer.calls if made.reply is not None)
            self.waited = waited_before + time.monotonic() - asked_at - replying
            self._book_shared(answer, request, trace)
        if isinstance(answer.outcome, Exception):
            raise answer.outcome
        return answer.outcome

    def _book_shared(self, answer: _Answer, request: Request, trace: TraceWriter) -> None:
        for made in answer.calls:
            replied = made.reply is not None
            outcome = answer.outcome if replied and isinstance(answer.outcome, Reply) else made.bill
            trace.call(
                made.role, made.model, request, outcome, seconds=made.seconds, error=made.error, shared=True
            )
            if replied:
                self.charge(made.bill)
