"""Print a JUnit XML report as lines that swebench's pytest parser reads.

An exported row's script holds this file and runs it with the image's Python, so it uses the standard library
alone. Arguments: the report, and the exit status to pass on.
"""

import sys
from urllib.parse import quote
from xml.etree import ElementTree

# The parser lets the last line about a test win, so the worst is printed last.
ORDER = ("PASSED", "XFAIL", "SKIPPED", "FAILED", "ERROR")


def one_word(test: str) -> str:
    """The parser cuts an id at its first space."""
    return quote(test, safe="!\"#$&'()*+,/:;<=>?@[\\]^`{|}")


def status(case: ElementTree.Element) -> str:
    found = {child.tag: child for child in case}
    if "error" in found or "failure" in found:
        return "ERROR" if "error" in found else "FAILED"
    if "skipped" in found:
        return "XFAIL" if found["skipped"].get("type") == "pytest.xfail" else "SKIPPED"
    return "PASSED"


def main(report: str, exit_status: str) -> None:
    for case in sorted(
        ElementTree.parse(report).iter("testcase"), key=lambda case: ORDER.index(status(case))
    ):
        print(status(case), one_word("::".join(filter(None, (case.get("classname"), case.get("name"))))))
    sys.exit(int(exit_status))


if __name__ == "__main__":
    main(*sys.argv[1:])
