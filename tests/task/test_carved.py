"""Removing bodies, deriving the patches, and a carved task's file."""

import ast
import json
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scaffoldbench.errors import InputError
from scaffoldbench.task.carved.functions import functions_in, with_stubs
from scaffoldbench.task.load import load_tasks
from scaffoldbench.task.shared_lists import abbreviated, expanded

PYTHON = """\
import os


class Cart:
    @property
    def size(self):  # kept
        # secret
        return len(self.items)

    @size.setter
    def size(self, value):
        \'\'\'Cut it.

        Or fill it.\'\'\'
        def secret():
            return \'\'\'
secret
\'\'\'
        self.items = self.items[:value]
        # secret

        # secret

    # kept
    def short(self): return 1

    class Line:
        async def price(
            self, tax: int = 0
        ) -> int:
            return 1 + tax  # secret
# kept


def abstract():
    "Only a docstring."


if os.name == "nt":
    def last():
        return "secret"\
"""

GO = """\
package shop

import (
	"fmt"
	text "strings"
	"net/url"
	"gopkg.in/yaml.v3"
	"errors"
)

// Name is kept.
func (c *Cart[T]) Name() string {
	// secret
	yaml.Marshal(url.URL{}, errors.New("secret"))
	return text.ToUpper(fmt.Sprint(c))
}

func Host(url *Address) error {
	fmt := url.Host
	return errors.New(fmt.Name)
}

func Short() int { return 1 }
"""

C = """\
static char *name(int kind)
{
#ifdef SECRET
    return "secret";
#endif
    return 0; /* secret */
}

API(int) count(void) {
    return 1 + 1;
}
"""


def carved(path, source, *names):
    found = functions_in(path, source.encode())
    return with_stubs(path, source.encode(), [f for f in found if f.name in names or not names]).decode()


def test_python_functions_are_named_by_class_and_by_turn():
    found = {function.name: function.lines for function in functions_in("a.py", PYTHON.encode())}
    assert found == {"Cart.size": 1, "Cart.size#2": 5, "Cart.Line.price": 1, "last": 1}


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_python_body_goes_with_its_comments_and_leaves_its_signature_and_docstring(ending):
    left = carved("a.py", PYTHON.replace("\n", ending))
    assert "secret" not in left
    assert (left.count("# kept"), left.count(f"raise NotImplementedError{ending}")) == (3, 4)
    assert left.count("\n") == left.count(ending)

    def outline(source):
        functions = (n for n in ast.walk(ast.parse(source)) if hasattr(n, "returns") and n.name != "secret")
        return [(f.name, ast.unparse(f.args), ast.get_docstring(f), len(f.decorator_list)) for f in functions]

    assert outline(left) == outline(PYTHON)


def test_go_imports_that_only_a_removed_body_used_are_blank():
    assert [function.name for function in functions_in("a.go", GO.encode())] == ["Cart.Name", "Host"]
    left = carved("a.go", GO, "Cart.Name")
    assert '\t_ "fmt"\n\t_ "strings"\n\t_ "net/url"\n\t_ "gopkg.in/yaml.v3"\n\t"errors"\n' in left
    assert '// Name is kept.\nfunc (c *Cart[T]) Name() string {\n\tpanic("not implemented")\n}' in left


def test_c_functions_behind_pointers_and_macros():
    assert [function.name for function in functions_in("a.c", C.encode())] == ["name", "count"]
    assert carved("a.c", C, "name").startswith("static char *name(int kind)\n{\n    __builtin_trap();\n}\n")


def test_every_function_of_this_project_can_be_removed():
    for path in sorted((Path(__file__).parents[2] / "src/scaffoldbench/task").rglob("*.py")):
        for node in ast.walk(ast.parse(carved("a.py", path.read_text()))):
            if isinstance(node, ast.FunctionDef) and len(node.body) > bool(ast.get_docstring(node)):
                assert ast.unparse(node.body[bool(ast.get_docstring(node)) :]) in (
                    "raise NotImplementedError",
                    "...",
                )


@pytest.fixture
def task_with(tmp_path):
    def loaded(functions, files=None, tests='fail_to_pass = ["t::a"]'):
        for name, content in (files or {"a.py": PYTHON}).items():
            (path := tmp_path / "repo" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode("latin-1"))
        (tmp_path / "problem_statement.md").write_text("Implement it.")
        (tmp_path / "task.toml").write_text(
            f'source.path = "repo"\ncarve.functions = {functions}\n[tests]\ncommand = "t {{report}}"\n{tests}'
        )
        return load_tasks(str(tmp_path))[0]

    return loaded


@pytest.mark.parametrize("source", [PYTHON, PYTHON.replace("\n", "\r\n"), f"# \xe9\x0c\n{PYTHON}\n"])
def test_the_gold_patch_undoes_the_seed_patch_byte_for_byte(task_with, tmp_path, source):
    task = task_with('{ "my café/a.py" = ["last", "Cart.size#2"] }', {"my café/a.py": source})
    file = tmp_path / "repo/my café/a.py"
    subprocess.run(["git", "apply"], input=task.recipe.seed_patch, cwd=tmp_path / "repo", check=True)
    assert file.read_bytes().count(b"raise NotImplementedError") == 2
    subprocess.run(["git", "apply"], input=task.gold_patch, cwd=tmp_path / "repo", check=True)
    assert file.read_bytes() == source.encode("latin-1")


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        (
            '{ "b.py" = ["last"] }',
            r"task.toml: `carve.functions` names `b.py`, which the source lacks.*a\.py",
        ),
        ('{ "a.py" = ["Cart.sise"] }', r"names `Cart.sise`, but a.py has no such function.*Cart\.size"),
        ('{ "a.py" = [] }', r"task.toml.*a\.py"),
        ("{}", r"task.toml.*carve.functions"),
    ],
)
def test_a_wrong_name_is_refused_with_the_nearest(task_with, functions, message):
    with pytest.raises(InputError, match=f"(?s){message}"):
        task_with(functions)


def test_either_list_is_the_rest_of_all_tests(task_with, tmp_path):
    (tmp_path / "all.json").write_text(json.dumps(["t::a[1]", "t::a[2]", "t::b"]))

    def lists(given):
        task = task_with('{ "a.py" = ["last"] }', tests=f'all = "all.json"\n{given}')
        return task.fail_to_pass, task.pass_to_pass

    both = ("t::a[1]", "t::a[2]"), ("t::b",)
    assert lists('fail_to_pass = ["t::a[*"]') == lists('pass_to_pass = ["t::b"]') == both
    with pytest.raises(InputError, match=r"no test of `tests.all` matches `u::\*`"):
        lists('fail_to_pass = ["u::*"]')
    (tmp_path / "all.json").write_text('{"t::a": 1}')
    with pytest.raises(InputError, match=r"all\.json: not a list of tests"):
        lists('fail_to_pass = ["t::b"]')


@given(st.dictionaries(st.text("a:[/*", min_size=1, max_size=5), st.booleans(), max_size=30))
def test_an_abbreviated_list_expands_to_the_same_tests(is_chosen):
    chosen = sorted(test for test in is_chosen if is_chosen[test])
    assert list(expanded(abbreviated(chosen, list(is_chosen)), list(is_chosen), "")) == chosen
