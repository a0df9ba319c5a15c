"""Finding the tests' helpers in the product's files, since an agent must not write its own checks."""

import re
from collections.abc import Collection, Mapping

from scaffoldbench.task.carved.functions import Function

_NAMED_FOR_TESTS = re.compile(r"(^|[/_])test(s|ing|utils?|helpers?|tools)?[/_.]")
_IMPORTS_A_RUNNER = re.compile(
    rb'^((from|import) (pytest|unittest)\b|\s*(import )?"testing"|#\s*include.*\b(gtest|unity|catch2?)\b)',
    re.MULTILINE,
)
_ASSERTS = re.compile(rb"(?i)\bassert|AssertionError")


def helpers_among(functions: Collection[Function], files: Mapping[str, bytes]) -> set[Function]:
    """Those in a module for tests, and those that assert and that no other function of the product uses."""
    paths = {function.path for function in functions}
    modules = {
        path for path in paths if _NAMED_FOR_TESTS.search(path) or _IMPORTS_A_RUNNER.search(files[path])
    }
    used = {name for function in functions if function.path not in modules for name in function.mentions}

    def is_check(function: Function) -> bool:
        code, name = b"".join(function.code), function.short_name
        is_unused = name not in used and not name.startswith("__")
        return is_unused and bool(_ASSERTS.search(code)) and not re.search(rb"\b(return|yield) +\S", code)

    return {function for function in functions if function.path in modules or is_check(function)}
