"""Causes and first errors, from the logs of other languages and of unusual failures."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scaffoldbench.grading.cause import explained
from scaffoldbench.grading.machine_limits import limit_met
from scaffoldbench.grading.protocol import Verdict
from scaffoldbench.record.diagnosis import Cause
from tests.support.tax_shops import GO, JAVASCRIPT, PYTHON, RUST, python_shop

NEEDS_NAME = python_shop("assert half_up(19.9) == 20", "from shop.tax import half_up\n")


def slow(shop, changes, cause, error):
    return pytest.param(shop, changes, cause, error, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("shop", "changes", "cause", "error"),
    [
        (PYTHON, PYTHON.adding("import absent\n"), "does_not_build", "No module named 'absent'"),
        (PYTHON, PYTHON.adding("RATE = rate\n"), "does_not_build", "NameError"),
        (PYTHON, PYTHON.edit("shop/tax.py", "def tax", "def vat"), "does_not_build", "import name 'tax'"),
        (NEEDS_NAME, PYTHON.fixed(), "not_fixed", "cannot import name 'half_up'"),
        (PYTHON, PYTHON.instead("return amount and eval('(')"), "not_fixed", "SyntaxError"),
        (PYTHON, PYTHON.instead("return round(amount * rate) or 1"), "broke_tests", "assert 1 == 0"),
        slow(JAVASCRIPT, JAVASCRIPT.instead("return (;"), "does_not_build", "SyntaxError"),
        slow(JAVASCRIPT, JAVASCRIPT.adding('require("absent");\n'), "does_not_build", "Cannot find module"),
        slow(JAVASCRIPT, JAVASCRIPT.instead("return 1;"), "not_fixed", "1 == 20"),
        slow(GO, GO.instead("return absent"), "does_not_build", "undefined: absent"),
        slow(GO, GO.instead("return 1"), "not_fixed", "tax_test.go:7: rounded down"),
        slow(RUST, RUST.instead("absent"), "does_not_build", "cannot find value `absent`"),
        slow(RUST, RUST.instead("1"), "not_fixed", "panicked at"),
    ],
)
def test_a_failure_has_its_cause_and_its_first_error(shop, changes, cause, error, missing):
    if not shop.is_installed:
        missing(f"{shop.needs} is not installed")
    verdict = shop.graded(changes)
    assert verdict.cause == cause, verdict.output.decode()
    assert error in verdict.first_error


PIECES = [
    b"E   ",
    b"SyntaxError: ",
    b'File "a.py", line 1',
    b"\n",
    b"error: ",
    b"--> ",
    b"\xff",
    b"FAIL: ",
    b"a",
]


@given(st.lists(st.sampled_from(PIECES)).map(b"".join))
def test_any_output_gets_a_cause(output):
    assert explained(Verdict(False, tests={"a": "failed"}, output=output), None, b"x").cause in list(Cause)


@pytest.mark.parametrize(
    ("line", "limit"),
    [
        ("g++: fatal error: Killed signal terminated program cc1plus", "memory"),
        ("go build: /usr/lib/go/compile: signal: killed", "memory"),
        ("  process didn't exit successfully: `rustc` (signal: 9, SIGKILL: kill)", "memory"),
        ("FATAL ERROR: Reached heap limit Allocation failed - JavaScript heap out of memory", "memory"),
        ("x.c:9:1: fatal error: error writing to /tmp/x.s: No space left on device", "disk space"),
        ('    thrown: "Exceeded timeout of 5000 ms for a test.', "time"),
        ("hypothesis.errors.DeadlineExceeded: Test took 412ms", "time"),
        ("PASSED tests/test_http.py::test_timeout", None),
    ],
)
def test_other_tools_words_for_a_limit_put_a_failure_in_doubt(line, limit):
    found = limit_met(line.encode())
    assert (found and found.name) == limit
