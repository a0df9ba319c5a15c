"""Choosing groups of functions, and finding copies of them, without running any test."""

import io
import random
import zipfile
from itertools import combinations

import pytest

from scaffoldbench.authoring.carve.copies import CopySearch
from scaffoldbench.authoring.carve.groups import CallGraph, choose_group, lines_of
from scaffoldbench.authoring.carve.helpers import helpers_among
from scaffoldbench.authoring.carve.timed_tests import timed_tests
from scaffoldbench.task.carved.functions import Function, functions_in


def function(path, name, lines, *mentions):
    return Function(path, name, range(lines), (b"x",) * lines, frozenset(mentions))


def random_graph(seed):
    rng = random.Random(seed)
    return CallGraph(
        [
            function(
                f"{rng.randrange(6)}.py",
                f"f{n}",
                rng.randint(2, 30),
                *(f"f{rng.randrange(80)}" for _ in "abcd"),
            )
            for n in range(80)
        ]
    )


def groups_of(graph, sizes, seed=0):
    groups = []
    for lines in sizes:
        groups.append(choose_group(graph, lines, groups, seed))
    return groups


@pytest.mark.parametrize("seed", range(5))
def test_groups_are_connected_of_the_size_across_files_and_overlap_little(seed):
    sizes = [400, 200, 200, *[40] * 6]
    groups = groups_of(random_graph(seed), sizes)
    for lines, group in zip(sizes, groups, strict=True):
        assert 0.9 * lines <= lines_of(group) <= 1.1 * lines
        assert len({each.path for each in group}) > 1
        assert len([*CallGraph(group).components()]) == 1
    for one, other in combinations(groups, 2):
        assert lines_of(one & other) <= 0.2 * min(lines_of(one), lines_of(other))
    assert not groups[0] & groups[1]


def test_the_seed_decides_the_groups():
    def names(seed):
        return [sorted(f.name for f in group) for group in groups_of(random_graph(0), [100, 100], seed)]

    assert names(1) == names(1) != names(2)


def test_unconnected_functions_make_no_group_and_one_file_is_enough_if_there_is_no_other():
    assert choose_group(CallGraph([function(f"{n}.py", f"f{n}", 10) for n in range(9)]), 20, [], 0) is None
    pair = [function("a.py", "f", 10, "g"), function("a.py", "g", 10)]
    assert choose_group(CallGraph(pair), 20, [], 0) == frozenset(pair)
    assert choose_group(CallGraph(pair), 20, [frozenset(pair)], 0) is None


def test_a_common_name_links_only_to_the_nearest_function():
    readers = [function(f"{n}.py", "File.read", 5) for n in range(5)]
    caller = function("2.py", "load", 5, "read")
    assert [*CallGraph([*readers, caller]).links[caller]] == [readers[2]]


SOURCE = "".join(
    f"def price_{n}(cart):\n    subtotal = sum(line.price * {n} for line in cart.lines)\n"
    f"    return round(subtotal * (1 + cart.tax_rate), {n})\n"
    for n in range(3)
).encode()


def zipped(name, content):
    with zipfile.ZipFile(archive := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as packed:
        packed.writestr(name, content)
    return archive.getvalue()


def test_copies_are_omitted_whatever_their_name_and_form():
    copies = {
        "build/lib/shop.py": SOURCE.replace(b"\n", b"\r\n"),
        "notes/old.diff": SOURCE.replace(b"\n", b"\n-"),
        "shop.c": SOURCE.replace(b"\n", b"\n * "),
        "dist/shop.whl": zipped("shop.py", SOURCE),
        "tests/data.bin": zipped("shop.pyc", b"\0"),
        "shop.pyc": b"\0",
        "libshop.so": b"\x7fELF\0price_0\0price_1\0price_2\0",
    }
    others = {"shop.py": SOURCE, "tests/data.zip": zipped("a.txt", b"hello"), "tool": b"\x7fELF\0main\0"}
    found = CopySearch(functions_in("shop.py", SOURCE)).in_repository(copies | others, {"shop.py"})
    assert (found.omit, found.exposed) == (list(copies), {})


def test_a_function_that_a_needed_file_or_a_document_holds_is_exposed():
    search = CopySearch(functions := functions_in("shop.py", SOURCE))
    first = b"\n".join(SOURCE.split(b"\n")[:3])
    for files, exposed in (
        ({"shop.py": SOURCE, "README.md": first}, {functions[0]: "README.md"}),
        ({"shop.py": SOURCE + first}, {functions[0]: "shop.py"}),
        ({"tests/test_shop.py": SOURCE}, dict.fromkeys(functions, "tests/test_shop.py")),
    ):
        found = search.in_repository(files, {"shop.py", "tests/test_shop.py"})
        assert (found.omit, found.exposed) == ([], exposed)


def test_the_checks_that_tests_import_from_the_product_are_helpers():
    check = b"def same(a, b):\n    a = str(a)\n    assert a == b\n"
    build = b"def build(a):\n    assert a\n    return [a]\n"
    files = {
        "shop/testing/fixtures.py": build,
        "shop/cases.py": b"import unittest\n" + build,
        "shop/util.py": check + build + b"def valid(a):\n    assert a\ndef add(a):\n    valid(a)\n",
        "shop/latest.py": build,
    }
    functions = [function for path in files for function in functions_in(path, files[path])]
    assert sorted((f.path, f.name) for f in helpers_among(functions, files)) == [
        ("shop/cases.py", "build"),
        ("shop/testing/fixtures.py", "build"),
        ("shop/util.py", "same"),
    ]


def test_tests_that_measure_a_duration_are_found_through_their_helpers():
    files = {
        "tests/util.py": b"def took(f):\n    t = perf_counter()\n    f()\n    return perf_counter() - t\n"
        b"def is_quick(f):\n    return took(f) < 1\n",
        "tests/test_a.py": b"def test_quick(n):\n    assert is_quick(n)\n"
        b"def test_expiry():\n    assert cookie.expires > time.time()\n"
        b"def test_noon():\n    assert time(12, 0) > time(11, 0)\n",
        "a_test.go": b"package a\nfunc TestQuick(t *testing.T) {\n\tcheck(time.Since(start))\n}\n",
    }
    timed = {"tests.test_a::test_quick[a::b]", "shop/a::TestQuick/empty"}
    assert timed_tests([*timed, "tests.test_a::test_expiry", "tests.test_a::test_noon"], files) == timed
