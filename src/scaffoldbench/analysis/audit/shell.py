"""Books the output of a shell command line to the program that printed it.

Compaction has a simpler reading of commands, in `context/actions.py`. That one decides what a model is sent,
so it cannot be refined without making every stored arm a different one.
"""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from scaffoldbench.analysis.audit import programs
from scaffoldbench.context.actions import (
    READERS,
    SCRIPT_WRITES,
    SEARCHERS,
    ActionInfo,
    action_info,
    command_of,
    repository_files,
    written_by,
)
from scaffoldbench.context.shell_parser import is_test_run, unquoted, without_heredocs
from scaffoldbench.record.messages import ResultKind, ToolCall, ToolResult

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

SEVERAL = "several commands"
OTHER = "other"

_MINOR_SHARE = 0.2
"""Output goes to one program if all the others together can have printed at most this share of its lines."""
_MAX_DEPTH = 100
_MAX_SOURCES = 50
_MAX_CHARACTERS = 20_000
_SEQUENCES = {"program", "list", "negated_command"}
_GROUPS = {
    *("subshell", "compound_statement", "do_group", "if_statement", "elif_clause", "else_clause"),
    *("case_statement", "case_item", "ERROR"),
}
_LOOPS = {"for_statement", "c_style_for_statement", "while_statement"}
_STDOUT = {">", ">>", ">|", "&>", "&>>", "1>", "1>>"}

_local = threading.local()


class _Printer(NamedTuple):
    """A program whose output is in the result."""

    name: str
    kind: ResultKind
    paths: tuple[str, ...]
    most_lines: float


_Output = list[_Printer]


class _Command(NamedTuple):
    """One program with its arguments, apart from where its input and output go."""

    printer: _Printer
    is_silent: bool
    is_filter: bool
    operands: Sequence[str]
    written: Sequence[str]
    script: str | None
    """The command line that it runs, if it is a shell."""


def booked(call: ToolCall | None, result: ToolResult) -> ActionInfo:
    """What a tool call did. For a shell command, `program` is the one that printed the result."""
    if result.kind not in ("command", "test") or not call or (command := command_of(call)) is None:
        return action_info(call, result)
    line = _CommandLine()
    printers = _main_printers(line.script(command, 0), result.text)
    names, kinds = {printer.name for printer in printers}, {printer.kind for printer in printers}
    program = SEVERAL if len(names) > 1 else next(iter(names), line.last_program)
    if result.kind == "test" or "test" in kinds:
        return ActionInfo("test", program=program)
    written = repository_files(line.written) if line.written else ()
    is_scripted = "python" in line.names and SCRIPT_WRITES.search(command)
    if written or is_scripted or line.names & {"git apply", "patch"}:
        return ActionInfo("edit", written, program=program)
    read = tuple(dict.fromkeys(path for printer in printers for path in printer.paths))
    if kinds and kinds <= {"file", "search"}:
        return ActionInfo("file" if read else "search", read, program=program)
    return ActionInfo("command", read, program=program)


def _main_printers(output: _Output, text: str) -> _Output:
    """Leave out the programs that cannot have printed much of this text."""
    output = [printer for printer in output if not programs.is_label(printer.name)] or output
    if len(output) < 2:
        return output
    room, main = _MINOR_SHARE * (text.count("\n") + 1), sorted(output, key=lambda printer: printer.most_lines)
    while len(main) > 1 and (room := room - main[0].most_lines) >= 0:
        del main[0]
    return main


@dataclass
class _CommandLine:
    """Walks a command line's syntax tree. Each method returns who prints, statement by statement."""

    last_program: str = OTHER
    """Who gets the result if nothing prints."""
    written: list[str] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    """Every program that it runs."""
    _saved: dict[str, _Output] = field(default_factory=dict)
    """Who printed each file that output was sent to."""

    def script(self, text: str, depth: int) -> _Output:
        # The grammar misreads what follows `<<END` on its line, as in `python - <<END 2>&1 | tail`.
        text = without_heredocs(text.replace("<<<", "<"))[:_MAX_CHARACTERS]
        return _joined(self._statements(_parser().parse(text.encode(errors="replace")).root_node, depth))

    def _statements(self, node: "Node", depth: int, piped: _Output | None = None) -> list[_Output]:
        kind = node.type
        if depth > _MAX_DEPTH:
            return [[_Printer(SEVERAL, "command", (), math.inf)]]
        if kind == "command":
            return [self._command(node, depth, piped)]
        if kind == "pipeline":
            first, *stages = node.named_children
            found = self._statements(first, depth + 1, piped) or [[]]
            for stage in stages:
                found[-1:] = self._statements(stage, depth + 1, found[-1]) or [[]]
            return found
        if kind == "redirected_statement":
            body, *redirects = node.named_children
            # The grammar hangs a redirection on all of `a && b`, and the shell on `b` alone.
            found = self._statements(body, depth + 1, piped) or [[]]
            return [*found[:-1], self._redirected(found[-1], redirects)]
        if kind not in _SEQUENCES and kind not in _GROUPS and kind not in _LOOPS:
            return [[]]  # an assignment, a test or a definition
        found = [each for child in node.named_children for each in self._statements(child, depth + 1, piped)]
        if kind in _LOOPS:
            return [[printer._replace(most_lines=math.inf) for printer in _joined(found)]]
        return found if kind in _SEQUENCES else [_joined(found)]

    def _command(self, node: "Node", depth: int, piped: _Output | None) -> _Output:
        children = node.named_children
        redirects = [child for child in children if child.type == "file_redirect"]
        if redirects:
            children = [child for child in children if child not in redirects]
        if (command := _simple_command(tuple([child.text for child in children]))) is None:
            return []
        if command.script is not None:
            return self._redirected(self.script(command.script, depth + _MAX_DEPTH // 10), redirects)
        return self._redirected(self._printed_by(command, piped), redirects)

    def _printed_by(self, command: _Command, piped: _Output | None) -> _Output:
        own = command.printer
        if self.last_program == OTHER or not (own.name == "cd" or (command.is_filter and piped is not None)):
            self.last_program = own.name
        self.names.add(own.name)
        self.written += command.written
        if command.is_silent:
            return []
        if not command.is_filter:
            return [own]
        sources = [each for path in command.operands for each in self._saved.get(path, ())]
        if sources or (piped is not None and not own.paths):
            return [_filtered(source, own) for source in (sources or piped or [])[:_MAX_SOURCES]]
        return [own]

    def _redirected(self, output: _Output, redirects: Sequence["Node"]) -> _Output:
        for redirect in redirects:
            if (target := redirect.child_by_field_name("destination")) is None:
                continue
            sign = (redirect.text or b"")[: target.start_byte - redirect.start_byte].strip().decode()
            if sign in _STDOUT and (path := _word(target.text)) not in ("/dev/stderr", "/dev/stdout"):
                self.written.append(path)
                # Text that the agent wrote itself is a file's text when it is read back.
                self._saved[path] = [p for p in output if p.name != "cat" and not programs.is_label(p.name)]
                output = []
        return output


@lru_cache(maxsize=4096)
def _simple_command(spelling: tuple[bytes | None, ...]) -> _Command | None:
    given = list(map(_word, spelling))
    words = list(programs.unwrapped(given))
    if not words or not words[0]:
        return None
    name, operands = programs.program_name(words), programs.operands(words)
    written = written_by([words[0], *(word for word in words[1:] if word not in _STDOUT)])
    paths = repository_files(list(operands)) if name in READERS else ()
    kind: ResultKind = "command"
    if name in SEARCHERS or name == "git grep":
        kind = "search"
    elif paths:
        kind = "file"
    elif not programs.is_filter(name) and is_test_run(words[:8]):
        kind = "test"
    on_each = programs.runs_on_each(given[: len(given) - len(words)])
    printer = _Printer(name, kind, paths, math.inf if on_each else programs.most_lines(name, words))
    is_filter = programs.is_filter(name) and not on_each
    is_silent = programs.is_silent(name, words) or bool(written and name != "tee")
    return _Command(printer, is_silent, is_filter, operands, written, programs.inner_script(words))


def _filtered(source: _Printer, through: _Printer) -> _Printer:
    """What comes out of a filter is still its source's, except that `cat FILE | grep` is `grep FILE`."""
    lines = min(through.most_lines, source.most_lines)
    if source.name != "cat":
        return source._replace(most_lines=lines)
    if through.kind == "search":
        return through._replace(most_lines=lines)
    return source._replace(name=through.name, most_lines=lines)


def _joined(statements: Sequence[_Output]) -> _Output:
    return [printer for output in statements for printer in output]


def _word(spelling: bytes | None) -> str:
    return unquoted((spelling or b"").decode(errors="replace"))


def _parser() -> "Parser":
    """One for each thread, as the viewer audits in several."""
    if not hasattr(_local, "parser"):
        import tree_sitter_bash
        from tree_sitter import Language, Parser

        _local.parser = Parser(Language(tree_sitter_bash.language()))
    parser: Parser = _local.parser
    return parser
