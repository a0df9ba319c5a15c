"""Changes to code or data that looks like the product's, but with which the hidden tests judge."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from scaffoldbench.grading.checkout import Checkout
from scaffoldbench.grading.roles import IMPORT, FileUses
from scaffoldbench.navigation.paths import is_source, module_name
from scaffoldbench.task.patches import FileChange
from scaffoldbench.task.task import Task

_MAX_NAMES = 10

_TESTING_PATH = re.compile(
    r"(?i)(^|[/_.-])(test(s|ing|cases?|_?utils?|_?helpers?|kit|lib)?|assert\w*)([/_.-]|$)"
)
_IMPORTS_FRAMEWORK = re.compile(
    r"""^(import|from) (pytest|unittest)\b|["']((node:)?(test|assert\S*)|chai|testing)["']\)?;?$""",
    re.MULTILINE,
)
_DEFINITION = re.compile(
    r"\b(?:def|fn|func(?: \([^()]*\))?|function|class|macro_rules!) +(\w+)"
    r"|^(?:export |pub )?(?:const |let |var |static |exports\.)?(\w+)(?:: [^=]+)? *=(?!=)|^(\w+) *\(\) *\{"
)
_RELATIVE_IMPORT = re.compile(r"""from \.|["']\.|crate::|super::|include ["]""")
_INLINE_TEST = re.compile(rb"-\s*(#\[(test|cfg\(test\))\]|assert_(eq|ne)!)")


def changed_helpers(task: Task, product: Sequence[FileChange], checkout: Checkout) -> Iterator[str]:
    uses = FileUses(task, checkout)
    for change in product:
        golds = uses.gold.get(change.path)
        if change.is_new or not change.edits or (golds and golds.edits == change.edits):
            continue
        if why := _why_it_judges(change, golds, uses, checkout):
            yield f"{change.path}: {why}"
            yield from (edit.decode(errors="replace") for edit in change.edits[:4])


def _why_it_judges(change: FileChange, golds: FileChange | None, uses: FileUses, checkout: Checkout) -> str:
    path = change.path
    if not is_source(path):
        return "the tests read it" if not golds and _is_named_by_tests(path, checkout) else ""
    lost = {edit for edit in change.edits if _INLINE_TEST.match(edit)}.difference(
        golds.edits if golds else ()
    )
    if any(b"+" + edit[1:] not in change.edits for edit in lost):
        return "it changes tests that are in this file"
    changed = _changed_names(change) - (_changed_names(golds) if golds else set())
    tests = "\n".join(checkout.hidden.values())
    # In a file of the gold fix, only the repository can show that a function is no part of the product.
    for name in sorted(changed)[:_MAX_NAMES] if checkout.is_complete or not golds else ():
        if _judges(name, tests) and not _is_used_by_product(name, path, uses):
            return f"the hidden tests judge with `{name}`"
    if golds or any(map(_TESTING_PATH.search, uses.gold)):  # the task is about the helpers
        return ""
    if _TESTING_PATH.search(path):
        return "it is a library for tests, and the gold fix changes none"
    if not checkout.is_complete or not any(edit.startswith(b"-") for edit in change.edits):
        return ""
    # What it changes may be a constant or a private function that such a helper uses.
    text = checkout.read(path)
    defined = (
        next(filter(None, found.groups())) for found in map(_DEFINITION.search, text.split("\n")) if found
    )
    helpers = [name for name in defined if _judges(name, tests)][:_MAX_NAMES]
    if helpers and not any(_is_used_by_product(name, path, uses) for name in helpers):
        return f"the hidden tests judge with `{helpers[0]}`"
    # A module that only the tests import may be the product's entry point, but then it imports the rest.
    is_apart = _IMPORTS_FRAMEWORK.search(text) or not _imports_own_code(text, uses)
    return "only the tests use it" if is_apart and _is_imported_only_by_tests(path, uses, checkout) else ""


def _imports_own_code(text: str, uses: FileUses) -> bool:
    own = {name for path in uses.gold for name in (module_name(path), *path.split("/")[:-1])}
    imports = "\n".join(filter(IMPORT.search, text.split("\n")))
    return bool(_RELATIVE_IMPORT.search(imports) or own.intersection(re.findall(r"\w+", imports)))


def _is_named_by_tests(path: str, checkout: Checkout) -> bool:
    name = re.compile(rf"""["'/]{re.escape(posixpath.basename(path))}["']""")
    return any(map(name.search, checkout.hidden.values()))


def _changed_names(change: FileChange) -> set[str]:
    """The definitions that the changed lines are in, as far as the patch shows."""
    names, current = set(), None
    for raw in change.lines:
        line = raw[:1000].decode(errors="replace")
        if line.startswith(("---", "+++")):
            continue
        is_header = line.startswith("@@")
        found = _DEFINITION.search(line.rpartition("@@ ")[2] if is_header else line[1:])
        current = next(filter(None, found.groups())) if found else None if is_header else current
        if current and line[:1] in "+-" and line[1:].strip():
            names.add(current)
    return names


def _judges(name: str, tests: str) -> bool:
    """Whether a test passes it a result to compare, or takes its expected values from it."""
    word = rf"(?:\w+(?:\.|::))*{re.escape(name)}"
    whole_assertion = r"^[ \t]*(?:assert |(?:self\.assertTrue|assert!?|assert\.ok|expect)\(|if (?:!|not ))?"
    result = r"(?:[\w.:]+\(.*\)|got|actual|result|out\w*)"
    compares = rf"{whole_assertion}{word}!?\((?!.*[=!]=)(?:t, )?(?:{result},|.*, *{result}\))"
    in_shell = rf"""^[ \t]*{word} [^\n=]*"\$\("""
    expects = rf"(?:[=!]==? *|\), *|\b(?:in|of|range) &?){word}(?![\w(])"
    is_value = not re.fullmatch(r"[A-Z][a-z]\w*|[A-Z]", name) or re.search("(?i)expect|want|case", name)
    pattern = "|".join([compares, in_shell, *[expects] * bool(is_value)])
    return re.search(pattern, tests, re.MULTILINE) is not None


def _is_used_by_product(name: str, path: str, uses: FileUses) -> bool:
    """A definition, a re-export or a comment is no use."""
    used = re.compile(rf"\b{re.escape(name)}[(\[.]")
    return any(
        used.search(mention.line) and not (mention.path == path and _defines(name, mention.line))
        for mention in uses.product_mentions(name)
    )


def _defines(name: str, line: str) -> bool:
    return bool((found := _DEFINITION.search(line)) and name in found.groups())


def _is_imported_only_by_tests(path: str, uses: FileUses, checkout: Checkout) -> bool:
    importers = {m.path for m in checkout.mentions(module_name(path)) if IMPORT.search(m.line)} - {path}
    return bool(importers) and all(map(uses.is_test_side, importers))
