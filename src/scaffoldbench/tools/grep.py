"""The `grep` tool. It shows the most relevant matches first, and counts the rest."""

import posixpath
import re
import shlex
from collections import defaultdict
from typing import Annotated, NamedTuple

from pydantic import Field

from scaffoldbench.navigation.languages import language_of
from scaffoldbench.navigation.paths import is_peripheral
from scaffoldbench.navigation.words import count_words
from scaffoldbench.record.messages import Observation
from scaffoldbench.tools.limits import MAX_LINE
from scaffoldbench.tools.protocol import ToolError, Workspace

_MAX_OUTPUT = 8 << 20
_MIN_PER_FILE = 5
_MAX_LISTED_FILES = 10

# Tracked files are searched separately, since `--untracked` skips a tracked file that is ignored.
_SCRIPT = r"""
export LC_ALL=C
[[ -e $target ]] || { echo "There is no file or folder at $target."; exit 2; }
if ! type -P git >/dev/null; then
  names=("${globs[@]##*/}")
  exec grep -rnHIZsE "${options[@]}" "${names[@]/#/--include=}" -- "$target"
fi
syntax=-P
git grep --no-index -qP -e . -- .no-such-file 2>/dev/null; (( $? > 1 )) && syntax=-E
search() {
  git -c grep.fullName=false grep -nIz --column --no-color $syntax "$@" "${options[@]}" -- "${files[@]}"
}
if [[ -d $target ]]; then
  cd -- "$target" || exit 2
  files=("${globs[@]/#/:(glob)**/}")
else
  cd -- "${target%/*}/" || exit 2
  files=(":(literal)${target##*/}")
fi
printf '%s\0\n' "$PWD"
if [[ -d $target && -n $(git ls-files 2>/dev/null) ]]; then
  search; (( $? > 1 )) && exit 2
  search --untracked
else
  search --no-index
fi
"""
_MATCH = re.compile(r"^([^\0\n]+)\0(\d+)(?:\0(\d+)\0|:)(.*)$", re.MULTILINE)
_DEFINITION = re.compile(
    r"\s*((export|default|pub(\(\w+\))?|async|public|private|protected|static|abstract|final)\s+)*"
    r"(def|class|function|func|fn|struct|enum|trait|interface|impl|type|typedef|#define)\b|\w+\s*=[^=]"
)


class _Match(NamedTuple):
    line: int
    text: str
    defines: bool


def grep(
    workspace: Workspace,
    pattern: Annotated[str, Field(min_length=1)],
    path: str = ".",
    glob: str = "",
    ignore_case: bool = False,
    *,
    max_matches: Annotated[int, Field(ge=1)] = 50,
    ranked: bool = True,
) -> Observation:
    """Search files for a regular expression. Each match is shown as `path:line:text`."""
    found, complete = find_matches(workspace, pattern, path, glob, ignore_case)
    total = sum(map(len, found.values()))
    if ranked:
        about = count_words(workspace.statement).keys()
        searched = count_words(pattern).keys()

        def priority(file: str) -> tuple[float, ...]:
            named = count_words(file).keys()
            defines = any(match.defines for match in found[file])
            relevance = 3 * len(named & searched) + len(named & about) + len(found[file]) ** 0.5
            return is_peripheral(file), language_of(file) is None, not defines, -relevance

        per_file = max(_MIN_PER_FILE, max_matches // max(len(found), 1)) if total > max_matches else total
        found = {file: found[file] for file in sorted(found, key=priority)}
    else:
        per_file = total

    lines: list[str] = []
    hidden: dict[str, list[int]] = {}
    for file, matches in found.items():
        best = sorted(matches, key=lambda match: ranked and not match.defines)
        shown = sorted(best[: min(per_file, max_matches - len(lines))])
        lines += [f"{file}:{match.line}:{match.text}" for match in shown]
        if len(shown) < len(matches):
            hidden[file] = sorted(match.line for match in best[len(shown) :])
    if hidden or not complete:
        lines.append(_describe_omitted(hidden, complete))
    details = {"matches": total, "files": len(found)}
    return Observation(text="\n".join(lines) or "No matches.", kind="search", details=details)


def find_matches(
    workspace: Workspace, pattern: str, path: str, glob: str, ignore_case: bool
) -> tuple[dict[str, list[_Match]], bool]:
    """The matches in each file, in path order, and whether that is all of them."""
    if "\0" in pattern + path + glob or "\n" in pattern:
        raise ToolError("A pattern matches within one line, and no argument can hold a NUL character.")
    workdir = workspace.sandbox.workdir
    options = shlex.join([*["-i"] * ignore_case, "-e", pattern])
    target = shlex.quote(posixpath.normpath(posixpath.join(workdir, path)))
    script = f"options=({options}) target={target} globs=({shlex.join(_alternatives(glob))}){_SCRIPT}"
    done = workspace.sandbox.run(script, timeout=workspace.timeout(), max_output=_MAX_OUTPUT)
    if done.timed_out:
        raise ToolError("The search took too long. Simplify the pattern, or give a narrower `path`.")
    folder, _, output = done.text.rpartition("\0\n") if done.exit_code > 1 else done.text.partition("\0\n")
    if done.exit_code > 1 and not _MATCH.search(done.text):
        problem = output.strip().removeprefix("fatal: ")
        hint = " To match a character such as ( or [, put a backslash before it." if folder else ""
        raise ToolError(problem + hint)
    if "\0" in folder or not folder.startswith("/"):  # plain grep, which prints whole paths
        folder, output = workdir, done.text

    found: defaultdict[str, dict[int, _Match]] = defaultdict(dict)
    for name, line, column, text in _MATCH.findall(output):
        found[name][int(line)] = _Match(
            int(line), _around(text, int(column or 1)), bool(_DEFINITION.match(text))
        )
    return {
        posixpath.join(folder, name).removeprefix(f"{workdir}/"): sorted(found[name].values())
        for name in sorted(found)
    }, not done.omitted_bytes


def _alternatives(glob: str) -> list[str]:
    """Expand braces, which git does not support: `*.{c,h}` gives `*.c` and `*.h`."""
    glob = glob.removeprefix("./") or "*"
    if braces := re.fullmatch(r"([^{]*)\{([^}]*)\}(.*)", glob):
        return [braces[1] + choice + braces[3] for choice in braces[2].split(",")]
    return [glob]


def _around(text: str, column: int) -> str:
    text = text.removesuffix("\r")
    if len(text) <= MAX_LINE:
        return text
    start = max(0, len(text.encode()[:column].decode(errors="ignore")) - MAX_LINE // 2)
    return ("..." if start else "") + text[start : start + MAX_LINE] + "..." * (start + MAX_LINE < len(text))


def _describe_omitted(hidden: dict[str, list[int]], complete: bool) -> str:
    def where(lines: list[int]) -> str:
        return f"{len(lines)} in lines {lines[0]}-{lines[-1]}" if lines[1:] else f"line {lines[0]}"

    files = ", ".join(f"{file} ({where(lines)})" for file, lines in list(hidden.items())[:_MAX_LISTED_FILES])
    others = f" and {len(hidden) - _MAX_LISTED_FILES} more files" if len(hidden) > _MAX_LISTED_FILES else ""
    count = f"{'' if complete else 'At least '}{sum(map(len, hidden.values()))}"
    return f"[{count} more matches: {files}{others}. Narrow the pattern, `path` or `glob` to see them.]"
