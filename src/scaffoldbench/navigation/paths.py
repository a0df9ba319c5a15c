"""Classifying files by their paths: tests, documents, examples and vendored code."""

import re

_TEST_CONVENTIONS = re.compile(
    r"""(^|/)(tests|__tests__|testdata)/
      | ^(test|testing|spec)/
      | (^|/)(test_[^/]*|conftest|tests)\.py$
      | _test\.(py|go|rs|rb|c|cc|cpp)$ | \.(test|spec)\.[cm]?[jt]sx?$ | _spec\.rb$""",
    re.VERBOSE,
)
_TEST_HINTS = re.compile(
    r"""/test/.*(?<!\.py)$   # deeper in a Python package, `test` is a library for its users' tests
      | (^|/)test_[^/]*$
      | [._](test|spec)\.\w+$""",
    re.VERBOSE,
)
_PERIPHERAL = re.compile(
    r"^(docs?|examples?|samples?|tutorials?|galleries|(asv_)?bench(es|marks)?|extern(al)?|build|dist)/"
    r"|(^|/)(_?vendor(ed)?|third_?party|locales?)/"
)
_SOURCE = re.compile(
    r"\.(py[ix]?|px[di]|[cm]?[jt]sx?|vue|svelte|go|rs|java|kt|scala|groovy|clj|c|h|[ch](pp|xx)|cc|hh|cu|mm?"
    r"|cs|fs|swift|rb|php|p[lm]|lua|r|R|jl|exs?|erl|hs|ml|dart|zig|f|f90|sh|bash)$"
)


def is_source(path: str) -> bool:
    """Whether it holds code in a programming language, as opposed to data, configuration or prose."""
    return _SOURCE.search(path) is not None


def follows_test_convention(path: str) -> bool:
    """Whether a test runner would take it for a test. Sure enough for a verdict to rest on."""
    return _TEST_CONVENTIONS.search(path) is not None


def is_test(path: str) -> bool:
    """Whether it is probably a test. This also takes names like `api_spec.py`, which is fine for ranking."""
    return follows_test_convention(path) or _TEST_HINTS.search(path) is not None


def is_peripheral(path: str) -> bool:
    """Whether a file is a test, a document, an example or someone else's code."""
    return is_test(path) or _PERIPHERAL.search(path) is not None


def module_name(path: str) -> str:
    """What other files call it: `auth` for both `auth.py` and `auth/__init__.py`."""
    *folders, name = path.split("/")
    stem = name.partition(".")[0]
    return folders[-1] if folders and stem in ("__init__", "index", "mod") else stem
