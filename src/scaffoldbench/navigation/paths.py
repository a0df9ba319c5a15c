"""What a path says about a file."""

import re

_TEST = re.compile(
    r"""(^|/)(tests|__tests__|testdata)/
      | ^(test|testing|spec)/
      | /test/.*(?<!\.py)$   # deeper in a Python package, `test` is a library for its users' tests
      | (^|/)(test_[^/]*|conftest\.py|tests\.py)$
      | [._](test|spec)\.\w+$""",
    re.VERBOSE,
)
_PERIPHERAL = re.compile(
    r"^(docs?|examples?|samples?|tutorials?|galleries|(asv_)?bench(es|marks)?|extern(al)?|build|dist)/"
    r"|(^|/)(_?vendor(ed)?|third_?party|locales?)/"
)


def is_test(path: str) -> bool:
    return _TEST.search(path) is not None


def is_peripheral(path: str) -> bool:
    """Whether a file is a test, a document, an example or someone else's code."""
    return is_test(path) or _PERIPHERAL.search(path) is not None


def module_name(path: str) -> str:
    """What other files call it: `auth` for both `auth.py` and `auth/__init__.py`."""
    *folders, name = path.split("/")
    stem = name.partition(".")[0]
    return folders[-1] if folders and stem in ("__init__", "index", "mod") else stem
