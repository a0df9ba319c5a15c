"""Recording a checksum of the repository's files after each step that may have changed them.

A resumed trial compares the last one with that of the sandbox which it has rebuilt.
"""

import shlex
from collections.abc import Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial

from scaffoldbench.agent.features.base import Feature, Proceed
from scaffoldbench.cancellation import in_background
from scaffoldbench.context.actions import only_reads
from scaffoldbench.grading.ignore_rules import CACHES
from scaffoldbench.record.messages import Observation, Text, ToolCall, ToolResult
from scaffoldbench.sandbox.protocol import Sandbox, Script

CHECKSUM = "checksum"
"""The kind of the note, which has the `value` and the step that it is `after`."""

_SECONDS = 30
_CACHES = CACHES.decode().split()
# File times come from a coarser clock than `date`, so the first change must be a tick later.
_NOW = "date +%s.%N && sleep 0.01"
# The name of each file that is not ignored, and the content of those written since the start.
_CHECKSUM = r"""
{{
    git ls-files -z --cached --others --exclude-standard {excluded} 2> /dev/null ||
        find . \( -name .git -o {pruned} \) -prune -o ! -type d -printf '%P\0'
}} | xargs -0 bash -c '
    find "${{@/#/./}}" -prune -print -type f -newermt "@$0" -exec cksum {{}} +
' {since} 2>&1 | sort | cksum
"""


@dataclass
class Repository:
    """The files of one trial's sandbox."""

    sandbox: Sandbox
    since: str | None
    """The sandbox's time at the start. `None` if checksums cannot be taken."""
    pending: Future[None] | None = None

    def checksum(self) -> str | None:
        if not self.since:
            return None
        script = _CHECKSUM.format(
            excluded=shlex.join(f"--exclude={rule}" for rule in _CACHES),
            pruned=" -o ".join(f"-name {shlex.quote(rule.rstrip('/'))}" for rule in _CACHES),
            since=shlex.quote(self.since),
        )
        done = self.sandbox.run(Script(script), timeout=_SECONDS)
        if done.timed_out:
            self.since = None
        return done.text.strip() if done.ok else None

    def finish(self) -> None:
        """Wait for the checksum being taken. After a fault, the next command raises the same error."""
        if self.pending:
            wait([self.pending])


class Checksums(Feature):
    """Takes each checksum while the model is answering, unless `overlap` is false."""

    reaches_subagents = True

    def __init__(self, *, overlap: bool) -> None:
        self._overlap = overlap
        self._may_have_changed = False

    def on_start(self) -> None:
        self._may_have_changed = False
        self.repository = self.agent.workspace.once(Repository, self._first_look)

    def wrap_tool_call(self, call: ToolCall, proceed: Proceed) -> Observation:
        with self.agent.session.off_the_clock():
            self.repository.finish()
        self._may_have_changed |= self.may_write(call) and not only_reads(call)
        return proceed(call)

    def after_step(self, results: Sequence[ToolResult]) -> Sequence[Text]:
        if self._may_have_changed:
            self._may_have_changed = False
            with self.agent.session.off_the_clock():
                self.take(self.agent.trace.step)
        return ()

    def take(self, step: int) -> None:
        self.repository.finish()
        self.repository.pending = in_background(partial(self.record, step))
        if not self._overlap:
            self.repository.finish()

    def record(self, step: int) -> None:
        if value := self.repository.checksum():
            self.agent.trace.note(CHECKSUM, after=step, value=value)

    def _first_look(self) -> Repository:
        workspace = self.agent.workspace
        now = workspace.sandbox.run(Script(_NOW), timeout=_SECONDS)
        files = Repository(workspace.sandbox, now.text.strip() if now.ok else None)
        workspace.cleanup.callback(files.finish)
        return files
