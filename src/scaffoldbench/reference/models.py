"""Two models that need no key. They check the harness, and measure no model."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from threading import Event
from typing import Any, Protocol

from scaffoldbench.grading.harbor.agent_sandbox import AgentSandbox
from scaffoldbench.record.messages import Block, Message, Reply, Request, Text, Thinking, ToolCall, ToolSpec
from scaffoldbench.record.model_names import NOTHING, REFERENCE
from scaffoldbench.record.tokens import message_tokens, request_tokens
from scaffoldbench.record.usage import Bill, Usage
from scaffoldbench.reference.edits import Action, Part, Rewrite, parts_of
from scaffoldbench.sandbox.protocol import Sandbox
from scaffoldbench.task.task import Task
from scaffoldbench.tools.textfile import split_lines

DONE = "I have made the known fix."

_FINDERS = ("grep", "search_code", "read_symbol", "find_definition", "find_references", "show_type")
_EDITORS = ("str_replace", "create", "write_file")
_DEFINITION = re.compile(r"\b(?:def|class|function|func|fn|struct) +(\w+)")
_PAGE_LINES = 100
_PAGES = 5
_MAX_EDIT_STEPS = 20
_LONG_FIX = 5
"""At a fix of this many files it thinks before each step, so that strategies have thinking to drop."""

Tools = Mapping[str, ToolSpec | None]


class Move(Protocol):
    """One step of `reference`."""

    def __call__(self, tools: Tools, /) -> Sequence[Action]:
        """The calls to make, given the tools that the model can see. With none, the step is skipped."""


class Nothing:
    """Changes nothing."""

    name = NOTHING
    builtin = True

    def complete(self, request: Request, cancel: Event) -> Reply:
        return free_reply(request, [Text(text="I have changed nothing.")])


class Reference:
    """Looks around, then makes the task's gold fix through the scaffold's own tools.

    It counts its steps instead of reading the history, so compaction does not affect it.
    """

    name = REFERENCE
    builtin = True

    def __init__(self, task: Task, sandbox: Sandbox) -> None:
        self._task = task
        self._sandbox = sandbox
        self._moves: tuple[Move, ...] = ()
        self._first_edit = 0
        self._made = 0
        self._thinks = False
        self._delegated_from: Request | None = None

    def complete(self, request: Request, cancel: Event) -> Reply:
        if not self._moves:
            self._prepare()
        tools: dict[str, ToolSpec | None] = {tool.name: tool for tool in request.tools}
        if any("<<<<<<< SEARCH" in block.text for block in request.system):
            tools["search_replace"] = None
        if self._delegated_from and request.system != self._delegated_from.system:  # it is the subagent now
            return free_reply(
                request, [Text(text="The code that matters is in the files named in the task.")]
            )
        self._delegated_from = None
        while self._made < len(self._moves):
            if self._made >= self._first_edit and _is_planning(tools):
                return free_reply(request, [Text(text="My plan: make the known fix, then look at the diff.")])
            actions = [action for action in self._moves[self._made](tools) if action.tool in tools]
            self._made += 1
            if actions:
                self._delegated_from = request if actions[0].tool == "task" else None
                thinking = [Thinking(text=f"Next I use `{actions[0].tool}`.")] if self._thinks else []
                return free_reply(request, [*thinking, *_blocks(actions, self._made)])
        return free_reply(request, [Text(text=DONE)])

    def _prepare(self) -> None:
        if not self._task.tests.judges_patch:
            solve = solve_command(self._sandbox)
            self._moves, self._first_edit = (_load_tools, partial(_shell, solve)), 1
            return
        parts = list(parts_of(self._task.gold_patch, self._sandbox))
        files = [rewrite for part in parts for rewrite in part.rewrites if rewrite.before]
        looking = tuple(_looking(self._task, files))
        editing = (partial(_edit, group) for group in in_steps(parts))
        checking = [partial(_read, file, file.first_changed_line()) for file in files[:1]]
        self._moves = (*looking, *editing, *checking, partial(_shell, "git status --short"))
        self._first_edit, self._thinks = len(looking), len(parts) >= _LONG_FIX


def _is_planning(tools: Tools) -> bool:
    return not {"bash", "search_replace", *_EDITORS} & set(tools)


def _looking(task: Task, files: Sequence[Rewrite]) -> Iterator[Move]:
    yield _load_tools
    yield partial(_shell, "git log --oneline | head -n 3; git ls-files | head -n 60")
    yield partial(_use, "skill", {})
    if not files:
        return
    line = files[0].first_changed_line()
    symbol, defined_at = _enclosing_definition(files[0], line)
    known = {"path": files[0].path, "line": defined_at, "query": " ".join(task.statement.split()[:20])}
    known |= dict.fromkeys(("pattern", "name", "symbol"), symbol)
    yield partial(_use, "task", {"prompt": f"Say where `{symbol}` is defined, and what calls it."})
    yield from (partial(_use, finder, known) for finder in _FINDERS)
    yield partial(_shell, f"git grep -n -w -e {shlex.quote(symbol)} | head -n 30")
    pages = [(file, start) for file in files for start in _pages(file)[: max(1, _PAGES // len(files))]]
    yield from (partial(_read, file, start) for file, start in pages[:_PAGES])


def _pages(file: Rewrite) -> list[int]:
    """Where each page of the file starts, the nearest to the fix first."""
    line = file.first_changed_line()
    starts = range(1, len(split_lines(file.before.text if file.before else "")) + 1, _PAGE_LINES)
    return sorted(starts, key=lambda start: abs(start + _PAGE_LINES / 2 - line))


def _enclosing_definition(file: Rewrite, line: int) -> tuple[str, int]:
    lines = list(enumerate(split_lines(file.before.text if file.before else ""), 1))
    for number, text in [*reversed(lines[:line]), *lines[line:]]:
        if found := _DEFINITION.search(text):
            return found[1], number
    return "main", 1


def _shell(command: str, tools: Tools) -> list[Action]:
    return [Action("bash", {"command": command})]


def _use(name: str, known: Mapping[str, Any], tools: Tools) -> list[Action]:
    """Call a tool, if a value is known for each argument that it needs."""
    if not (tool := tools.get(name)):
        return []
    arguments = {}
    for key in tool.parameters.get("required", ()):
        choices = tool.parameters["properties"][key].get("enum")
        arguments[key] = choices[0] if choices else known.get(key)
    return [] if None in arguments.values() else [Action(name, arguments)]


def _load_tools(tools: Tools) -> list[Action]:
    wanted = [name for name in ("bash", "read_file", "grep", *_EDITORS) if name not in tools]
    return [Action("search_tools", {"query": " ".join(wanted)})] if wanted else []


def _read(file: Rewrite, start: int, tools: Tools) -> list[Action]:
    if not (tool := tools.get("read_file")):
        return _shell(f"sed -n {start},{start + _PAGE_LINES - 1}p -- {shlex.quote(file.path)}", tools)
    if {"offset", "limit"} <= set(tool.parameters["properties"]):
        return [Action("read_file", {"path": file.path, "offset": start, "limit": _PAGE_LINES})]
    return [Action("read_file", {"path": file.path})] if start in _pages(file)[:1] else []


def _edit(parts: Sequence[Part], tools: Tools) -> list[Action]:
    return [action for part in parts for action in part.actions(tools)]


def _blocks(actions: Sequence[Action], step: int) -> list[Block]:
    written = "\n".join(action.arguments["block"] for action in actions if action.tool == "search_replace")
    calls = (
        ToolCall(id=f"reference_{step}_{number}", name=action.tool, arguments=action.arguments)
        for number, action in enumerate(actions)
        if action.tool != "search_replace"
    )
    return [*([Text(text=written)] if written else []), *calls]


def solve_command(sandbox: Sandbox) -> str:
    """For a task whose solution is a script: puts it in the sandbox, and returns the command that runs it."""
    assert isinstance(sandbox, AgentSandbox)
    return sandbox.install_solution()


def in_steps(parts: Sequence[Part]) -> list[Sequence[Part]]:
    """The parts of a fix, in few enough groups to make one at each step."""
    size = -(-len(parts) // _MAX_EDIT_STEPS) or 1
    return [parts[start : start + size] for start in range(0, len(parts), size)]


def free_reply(request: Request, blocks: Sequence[Block]) -> Reply:
    message = Message(role="assistant", blocks=tuple(blocks))
    usage = Usage(input=request_tokens(request), output=message_tokens(message))
    return Reply(
        message=message,
        stop="tool_use" if message.calls else "end",
        bill=Bill(usage=usage, cost_usd=0.0, estimated=True),
    )
