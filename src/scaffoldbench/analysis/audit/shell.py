"""Books the output of a shell command line to the program that printed it.

Compaction has a simpler reading of commands, in `context/actions.py`. That one decides what a model is sent,
so it cannot be refined without making every stored arm a different one.
"""

import posixpath
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING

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
_MAX_CHARACTERS = 20_000
_SEQUENCES = {"program", "list", "negated_command"}
_GROUPS = {
    *("subshell", "compound_statement", "do_group", "if_statement", "elif_clause", "else_clause"),
    *("case_statement", "case_item", "ERROR"),
}
_LOOPS = {"for_statement", "c_style_for_statement", "while_statement"}
_STDOUT = {">", ">>", ">|", "&>", "&>>", "1>", "1>>"}

_local = threading.local()


@dataclass(frozen=True, slots=True)
class _Printer:
    """A program whose output is in the result."""

    name: str
    kind: ResultKind
    paths: tuple[str, ...]
    most_lines: float


_Output = list[_Printer]


def booked(call: ToolCall | None, result: ToolResult) -> ActionInfo:
    """What a tool call did. For a shell command, `program` is the one that printed the result."""
    if result.kind not in ("command", "test") or not call or (command := command_of(call)) is None:
        return action_info(call, result)
    line = _read(command)
    printers = _main_printers(line.output, result.text.count("\n") + 1)
    names, kinds = {printer.name for printer in printers}, {printer.kind for printer in printers}
    program = SEVERAL if len(names) > 1 else next(iter(names), line.last_program)
    if result.kind == "test" or "test" in kinds:
        return ActionInfo("test", program=program)
    if line.edits:
        return ActionInfo("edit", repository_files(line.written), program=program)
    if kinds and kinds <= {"file", "search"}:
        paths = tuple(dict.fromkeys(path for printer in printers for path in printer.paths))
        return ActionInfo("file" if paths else "search", paths, program=program)
    return ActionInfo("command", program=program)


def _main_printers(output: _Output, lines: int) -> _Output:
    """Leave out the programs that cannot have printed much of a result of so many lines."""
    output = [printer for printer in output if not programs.is_label(printer.name)] or output
    if len(output) < 2:
        return output
    room, main = _MINOR_SHARE * lines, sorted(output, key=lambda printer: printer.most_lines)
    while len(main) > 1 and (room := room - main[0].most_lines) >= 0:
        del main[0]
    return main


@lru_cache(maxsize=1024)
def _read(command: str) -> "_CommandLine":
    line = _CommandLine()
    line.output = line.script(command, 0)
    line.edits |= bool(repository_files(line.written) or (line.runs_python and SCRIPT_WRITES.search(command)))
    return line


@dataclass
class _CommandLine:
    """Walks a command line's syntax tree. Each method returns who prints, statement by statement."""

    output: _Output = field(default_factory=list)
    last_program: str = OTHER
    """Who gets the result if nothing prints."""
    written: list[str] = field(default_factory=list)
    edits: bool = False
    runs_python: bool = False
    _saved: dict[str, _Output] = field(default_factory=dict)
    """Who printed each file that output was sent to."""

    def script(self, text: str, depth: int) -> _Output:
        # The grammar misreads what follows `<<END` on its line, as in `python - <<END 2>&1 | tail`.
        text = without_heredocs(text.replace("<<<", "<"))[:_MAX_CHARACTERS]
        return _joined(self._statements(_parser().parse(text.encode(errors="replace")).root_node, depth))

    def _statements(self, node: "Node", depth: int, piped: _Output | None = None) -> list[_Output]:
        kind = node.type
        if depth > _MAX_DEPTH:
            return [[_Printer(SEVERAL, "command", (), float("inf"))]]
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
            return [[replace(printer, most_lines=float("inf")) for printer in _joined(found)]]
        return found if kind in _SEQUENCES else [_joined(found)]

    def _command(self, node: "Node", depth: int, piped: _Output | None) -> _Output:
        children = node.named_children
        redirects = [child for child in children if child.type == "file_redirect"]
        words = programs.unwrapped([_word(child) for child in children if child not in redirects])
        if not words or not words[0]:
            return []
        if (script := programs.inner_script(words)) is not None:
            return self._redirected(self.script(script, depth + 10), redirects)
        return self._redirected(self._printed_by(list(words), piped), redirects)

    def _printed_by(self, words: list[str], piped: _Output | None) -> _Output:
        name = programs.program_name(words)
        if name != "cd" or self.last_program == OTHER:
            self.last_program = name
        self.runs_python |= name == "python"
        self.edits |= name in ("git apply", "patch")
        self.written += (written := written_by(words[:1] + [w for w in words[1:] if w not in _STDOUT]))
        if programs.is_silent(name, words) or (written and name != "tee"):
            return []
        lines = programs.most_lines(name, words)
        if not programs.is_filter(name):
            is_search = name in SEARCHERS or name == "git grep"
            kind: ResultKind = "search" if is_search else "test" if _runs_tests(words) else "command"
            return [_Printer(name, kind, (), lines)]
        operands = programs.operands(words)
        paths = repository_files(list(operands)) if name in READERS else ()
        sources = [each for path in operands for each in self._saved.get(path, ())]
        if sources or (piped is not None and not paths):
            return [_filtered(source, name, lines) for source in sources or piped or ()]
        return [
            _Printer(name, "search" if name in SEARCHERS else "file" if paths else "command", paths, lines)
        ]

    def _redirected(self, output: _Output, redirects: Sequence["Node"]) -> _Output:
        for redirect in redirects:
            if (target := redirect.child_by_field_name("destination")) is None:
                continue
            sign = (redirect.text or b"")[: target.start_byte - redirect.start_byte].strip().decode()
            if sign in _STDOUT and (path := _word(target)) not in ("/dev/stderr", "/dev/stdout"):
                self.written.append(path)
                # Text that the agent wrote itself is a file's text when it is read back.
                self._saved[path] = [p for p in output if p.name != "cat" and not programs.is_label(p.name)]
                output = []
        return output


def _filtered(source: _Printer, name: str, lines: float) -> _Printer:
    """What comes out of a filter is still its source's, except that `cat FILE | grep` is `grep FILE`."""
    lines = min(lines, source.most_lines)
    if source.name != "cat":
        return _Printer(source.name, source.kind, source.paths, lines)
    if name in SEARCHERS:
        return _Printer(name, "search", (), lines)
    return _Printer(name, source.kind, source.paths, lines)


def _runs_tests(words: list[str]) -> bool:
    return is_test_run([posixpath.basename(words[0]), *words[1:8]])


def _joined(statements: Sequence[_Output]) -> _Output:
    return [printer for output in statements for printer in output]


def _word(node: "Node") -> str:
    return unquoted((node.text or b"").decode(errors="replace"))


def _parser() -> "Parser":
    """One for each thread, as the viewer audits in several."""
    if not hasattr(_local, "parser"):
        import tree_sitter_bash
        from tree_sitter import Language, Parser

        _local.parser = Parser(Language(tree_sitter_bash.language()))
    parser: Parser = _local.parser
    return parser
