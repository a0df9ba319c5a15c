"""What the map spends its budget on."""

import re

import pytest

from benchmarks.changed_functions import Function, changed_functions, is_named
from scaffoldbench.navigation.index import build_index
from scaffoldbench.navigation.repomap import MapSettings, build_map
from scaffoldbench.navigation.sources import FolderSources
from scaffoldbench.task.fetch_source import source_files
from scaffoldbench.task.load import load_tasks
from scaffoldbench.task.select import Selection
from tests.support.shop import SHOP, write_tree

FORMS = {
    "py": "def {name}(first, second):\n    # {comment}\n    {call}('{message}')\n",
    "js": "/** {comment} */\nfunction {name}(first, second) {{\n  {call}('{message}');\n}}\n",
    "ts": "/** {comment} */\nconst {name} = (first: A) => {{\n  {call}('{message}');\n}};\n",
    "go": '// {comment}\nfunc {name}(first, second int) {{\n\t{call}("{message}")\n}}\n',
    "rs": '/// {comment}\nfn {name}(first: u8) {{\n    {call}("{message}");\n}}\n',
    "java": '/** {comment} */\nvoid {name}(int first) {{\n  {call}("{message}");\n}}\n',
    "c": '/* {comment} */\nvoid {name}(int first) {{\n  {call}("{message}");\n}}\n',
    "cpp": '// {comment}\nvoid Job::{name}(int first) {{\n  {call}("{message}");\n}}\n',
}
UNUSUAL = {
    31: {"comment": "Rounds the invoice to whole cents."},
    47: {"message": "ledger is out of balance"},
}


@pytest.mark.parametrize("suffix", FORMS)
def test_a_function_is_found_by_its_comment_its_message_its_caller_or_its_line(suffix, tmp_path):
    usual = {"comment": "A step.", "message": "done"}
    text = "".join(
        FORMS[suffix].format(name=f"step{n}", call=f"step{(n + 15) % 90}", **usual | UNUSUAL.get(n, {}))
        for n in range(90)
    )
    sources = FolderSources(write_tree(tmp_path, {f"job.{suffix}": text}))
    line = text[: text.rindex("step66")].count("\n") + 2

    def named(statement):
        return re.findall(r"step(\d+)", build_map(sources, statement, MapSettings(tokens=40)))

    assert {"31", "47", "66", "73"}.isdisjoint(named("It fails"))
    assert "31" in named("Invoices are rounded wrongly")
    assert "47" in named("It fails\nError: ledger is out of balance")
    assert "73" in named("It fails\nI called `step58()`")
    assert "66" in named(f"It fails\n  at src/job.{suffix}:{line}")


@pytest.mark.parametrize("ranking", ["blended", "graph"])
def test_a_file_that_defines_nothing_is_listed_only_if_the_statement_points_to_it(ranking, tmp_path):
    setups = {f"examples/demo{n}/setup.py": "from setuptools import setup\nsetup()\n" for n in range(11)}
    sources = FolderSources(write_tree(tmp_path, SHOP | setups | {"shop/wiring.py": "import shop.cart\n"}))
    settings = MapSettings(ranking=ranking)
    assert not re.search(r":\n(?! )", build_map(sources, "The total of a `Cart` is wrong", settings))
    assert "shop/wiring.py:\n" in build_map(sources, "shop/wiring.py imports too little", settings)


def test_unlikely_files_are_left_out_though_there_is_room(tmp_path):
    demos = {f"examples/demo{n}.py": f"def demo{n}(): pass\n" for n in range(5)}
    text = build_map(FolderSources(write_tree(tmp_path, SHOP | demos)), "`vat_rate` fails", MapSettings())
    assert "def vat_rate(country: str) -> float" in text
    assert "demo" not in text


def sources_of(task, folder):
    files = {entry.name: entry.content for entry in source_files(task.recipe.source) if not entry.link}
    return FolderSources(write_tree(folder, files))


@pytest.mark.slow
def test_the_map_of_click_names_where_resources_are_left_open(tmp_path):
    [task] = load_tasks("bundled", Selection(ids=("click-unclosed-resources",)))
    sources = sources_of(task, tmp_path)
    text = build_map(sources, task.statement, MapSettings())
    functions = changed_functions(sources, task.gold_patch) | {Function("src/click/core.py", 590, "close")}
    assert {f.name for f in functions} == {"make_context", "close", "get_completions", "_resolve_context"}
    assert all(is_named(function, text) for function in functions)
    assert "setup.py" not in text


@pytest.mark.slow
def test_the_map_of_a_starter_library_is_under_half_of_its_outline(tmp_path):
    for task in load_tasks("starter", Selection()):
        sources = sources_of(task, tmp_path / task.id)
        index = build_index(sources, sources.listing(lambda path: "test" not in path))
        whole = "".join(f" {s.line} {s.signature}\n" for file in index.values() for s in file.symbols)
        assert 0 < len(build_map(sources, task.statement, MapSettings())) < len(whole) / 2


PATCH = b"""\
--- a/shop/cart.py
+++ b/shop/cart.py
@@ -7,2 +7,6 @@
         self.prices: list[float] = []
+        self.paid = False
+
+    def clear(self):
+        self.prices = []
\x20
@@ -18,2 +22,2 @@
     def owner(self, name):
-        self._owner = name
+        self._owner = name.strip()
--- a/shop/tax.py
+++ b/shop/tax.py
@@ -1 +1 @@
-RATES = {"de": 0.19, "fr": 0.2}
+RATES = {}
"""


def test_the_benchmark_counts_only_the_very_definitions_that_a_patch_changes(tmp_path):
    setter = Function("shop/cart.py", 18, "owner")
    changed = changed_functions(FolderSources(write_tree(tmp_path, SHOP)), PATCH)
    assert changed == {Function("shop/cart.py", 5, "__init__"), setter}
    assert is_named(setter, "shop/cart.py:\n 4 class Cart\n 18   def owner(…\n")
    assert not is_named(setter, "shop/cart.py:\n 14   def owner(self)\nshop/tax.py:\n 18 def owner(self)\n")
