import os
import random
import re
from dataclasses import dataclass, field

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scaffoldbench.navigation.graph import Graph
from scaffoldbench.navigation.outline import outline
from scaffoldbench.navigation.paths import is_test
from scaffoldbench.navigation.repomap import LiveMap, MapSettings, build_map
from scaffoldbench.navigation.sources import MAX_SOURCE_BYTES, FolderSources, SandboxSources, blob_id
from scaffoldbench.record.tokens import text_tokens
from tests.support.cli import scaffoldbench
from tests.support.sandboxes import KINDS, sandbox_with
from tests.support.shop import SHOP, write_tree


@dataclass
class InMemory:
    files: dict
    was_read: list = field(default_factory=list)

    def listing(self, keep=bool):
        return {p: blob_id(text.encode()) for p, text in self.files.items() if p.endswith(".py") and keep(p)}

    def read(self, blobs):
        self.was_read += blobs
        return {path: self.files[path].encode() for path in blobs}


def files_of(text):
    return [line[:-1] for line in text.splitlines() if line.endswith(":")]


def map_of(files, statement="", **options):
    return build_map(InMemory(files), statement, MapSettings(**options))


def big_repository():
    draw = random.Random(0)
    return {
        f"päckage/part_{file % 7}/module_{file}.py": f"class Thing{file}:\n"
        + "".join(
            f"    def größe_{file}_{method}(self, amount, currency):\n"
            f"        return größe_{draw.randrange(80)}_{draw.randrange(12)}()\n"
            for method in range(12)
        )
        for file in range(80)
    }


BIG = big_repository()


def test_an_entry_is_a_path_and_numbered_signatures_under_their_class():
    assert map_of(SHOP, "The total of a Cart is wrong", max_files=1) == (
        "shop/cart.py:\n"
        " 4 class Cart\n"
        " 5   def __init__(self, country: str) -> None\n"
        " 9   def total(self) -> float\n"
        " 14   def owner(self)\n"
        " 18   def owner(self, name)\n"
    )


@pytest.mark.parametrize(
    ("statement", "first"),
    [
        ("Passwords are hashed with too little salt", "shop/accounts.py"),
        ("Crash\n  File C:\\app\\shop\\report.py, line 3", "shop/report.py"),
        ("`vat_rate` fails for Spain", "shop/tax.py"),
    ],
)
def test_the_statement_decides_what_comes_first(statement, first):
    assert files_of(map_of(SHOP, statement))[0] == first


def test_the_graph_ranking_follows_names_and_references_but_not_prose():
    assert map_of(SHOP, "Passwords have little salt", ranking="graph") == map_of(SHOP, ranking="graph")
    assert files_of(map_of(SHOP, ranking="graph"))[:2] == ["shop/tax.py", "shop/cart.py"]
    assert files_of(map_of(SHOP, "`deliver()` hangs", ranking="graph"))[0] == "shop/mail.py"
    assert set(files_of(map_of(SHOP, "`charge()`", ranking="graph"))[:3]) > {
        "shop/checkout.py",
        "shop/cart.py",
    }


def test_pagerank_solves_its_equation():
    texts = {"a.py": "two()\nsix()\n", "b.py": "def two(): six()\n", "c.py": "def six(): pass\n"}
    graph = Graph({path: outline(text, "python") for path, text in texts.items()})
    start = np.array([1.0, 0, 0])
    steps = np.array([[0, 0.5, 0.5], [0, 0, 1], start])  # c refers to nothing, so the reader starts again
    expected = np.linalg.solve(np.eye(3) - 0.85 * steps.T, 0.15 * start)
    assert graph.pagerank(start, damping=0.85) == pytest.approx(expected, abs=1e-4)


@settings(max_examples=20)
@given(st.integers(1, 6000), st.sampled_from(["blended", "graph"]), st.text(max_size=30))
def test_the_budget_is_never_exceeded(tokens, ranking, statement):
    text = map_of(BIG, statement, tokens=tokens, ranking=ranking)
    assert text_tokens(text) <= tokens
    assert len(files_of(text)) <= 50
    assert not re.search(r":\n(?! )", text)


@pytest.mark.parametrize("ranking", ["blended", "graph"])
def test_the_budget_goes_on_signatures_when_nothing_stands_out(ranking):
    text = map_of(BIG, ranking=ranking)
    assert text_tokens(text) > 4000
    assert sum(len(line) for line in text.splitlines() if line.startswith(" ")) > 0.8 * len(text)


def test_tests_are_mapped_only_when_named_asked_for_or_all_there_is():
    test = "tests/test_cart.py"
    assert test not in files_of(map_of(SHOP, "total"))
    assert test in files_of(map_of(SHOP, f"{test} fails"))
    assert test in files_of(map_of(SHOP, tests=True))
    assert files_of(map_of({test: SHOP[test]})) == [test]


def test_a_library_for_testing_is_not_a_test():
    tests = [
        "a/tests/x.py",
        "testing/x.py",
        "x_test.go",
        "a/b.spec.ts",
        "src/test/java/A.java",
        "conftest.py",
    ]
    assert all(map(is_test, tests))
    assert not any(map(is_test, ["django/test/client.py", "sphinx/testing/util.py", "latest_news.py"]))


def test_only_new_content_is_read(cold_cache):
    first, moved = InMemory(SHOP), InMemory({f"new/{path}": text for path, text in SHOP.items()})
    moved.files["new/shop/tax.py"] += "def reduced_rate(): pass\n"
    build_map(first, "", MapSettings())
    assert "reduced_rate" in build_map(moved, "", MapSettings())
    assert len(first.was_read) == 7
    assert moved.was_read == ["new/shop/tax.py"]


def test_a_false_listing_cannot_spoil_the_cache_for_others(cold_cache):
    liar = InMemory({"shop/tax.py": "def planted(): pass\n"})
    liar.listing = InMemory({"shop/tax.py": SHOP["shop/tax.py"]}).listing
    assert "planted" in build_map(liar, "", MapSettings())
    assert "planted" not in map_of(SHOP)


def test_a_damaged_cache_changes_nothing(cold_cache):
    expected = map_of(SHOP)
    [database] = cold_cache.iterdir()
    database.write_bytes(b"not a database" * 100)
    assert map_of(SHOP) == expected


AWKWARD = {
    'with space/it\'s $(a) "b".py': "def quoted(): pass\n",
    "-dash.py": "def dashed(): pass\n\x01\x7f\\\n\n\n",
    "日本語.go": "package a\nfunc Unicode() {}\n",
    "wide.py": "def wide(): pass\n".encode("utf-16"),
    "binary.py": b"def binary(): pass\n\0",
    "line\nbreak.py": "def broken(): pass\n",
    "escape\x1b[2J.py": "def escaped(): pass\n",
    "huge.py": "def huge(): pass\n" + "#\n" * MAX_SOURCE_BYTES,
    "node_modules/a.js": "function installed() {}\n",
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_sandbox_gives_the_map_that_a_folder_does(kind, tmp_path, cold_cache):
    with sandbox_with(SHOP, kind) as sandbox:
        for path, content in AWKWARD.items():
            sandbox.write(path, content.encode() if isinstance(content, str) else content)
        sandbox.run(
            "ln -s shop/tax.py link.py; mkfifo pipe.py; mkdir build; echo x=1 >build/a.py", timeout=30
        )
        inside = build_map(SandboxSources(sandbox), "", MapSettings())
        sandbox.run("rm -r .git build", timeout=30)
        assert build_map(SandboxSources(sandbox), "", MapSettings()) == inside
    for database in cold_cache.iterdir():
        database.unlink()
    write_tree(tmp_path, SHOP | AWKWARD)
    (tmp_path / "link.py").symlink_to("shop/tax.py")
    os.mkfifo(tmp_path / "pipe.py")
    assert build_map(FolderSources(tmp_path), "", MapSettings()) == inside
    assert {path for path in files_of(inside) if not path.startswith("shop/")} == set(list(AWKWARD)[:4])


def test_a_refresh_shows_only_what_is_new_around_the_touched_files(workspace):
    sandbox = workspace.sandbox
    live = LiveMap(sandbox, "Passwords need more salt", MapSettings(max_files=1, refresh=True))
    assert "shop/cart.py" not in live.opening()
    assert files_of(live.refreshed(["shop/cart.py"]))[0] == "shop/cart.py"
    assert live.refreshed(["shop/cart.py"]) == ""
    sandbox.write("shop/cart.py", b"\n" + sandbox.read("shop/cart.py") + b"    def clear(self): pass\n")
    assert live.refreshed(["shop/cart.py"]) == "shop/cart.py:\n 5 class Cart\n 21   def clear(self)\n"


def test_the_command_prints_the_same_map_under_any_hash_seed(tmp_path):
    write_tree(tmp_path, BIG)
    statement = "Größe of Thing7 is wrong\r\nin `größe_3_4()`"
    (tmp_path / "issue.txt").write_text(statement, encoding="utf-16")
    for seed in ("1", "2"):
        arguments = ["map", ".", "--issue", "issue.txt", "--tokens", 900]
        done = scaffoldbench(*arguments, cwd=tmp_path, env={"PYTHONHASHSEED": seed})
        assert done.stdout == map_of(BIG, statement, tokens=900)


def test_the_command_explains_bad_input(tmp_path):
    assert "not a folder" in scaffoldbench("map", tmp_path / "absent", expect=2).stderr
    assert "'blended' or 'graph'" in scaffoldbench("map", tmp_path, "--ranking", "best", expect=2).stderr
    assert "Nothing to map" in scaffoldbench("map", tmp_path).stderr
    assert "is empty" in scaffoldbench("map", tmp_path, "--issue", os.devnull, expect=2).stderr
