"""`tasks carve`, through the command, real sandboxes and real coverage tools."""

import json
import shutil
from contextlib import closing

import pytest

from scaffoldbench.grading.choose import verifier_for
from scaffoldbench.grading.protocol import Submission
from scaffoldbench.task.load import load_tasks
from tests.support import projects
from tests.support.cli import scaffoldbench
from tests.support.history import History
from tests.support.mirrors import Mirror
from tests.support.sandboxes import PYTEST, environments

CART = """\
from shop.tax import taxed


def total(prices):
    "The sum, with tax."
    subtotal = 0  # the secret
    for price in prices:
        subtotal += checked(price)
    return taxed(subtotal)


def checked(price):
    if price < 0:
        raise ValueError("a price below zero is a refund, and not a sale")
    return float(price) if isinstance(price, str) else price


def untested(prices):
    if not prices:
        return total(prices)
    prices.reverse()
    return total(prices)
"""
TAX = """\
def rates():
    table = dict(usual=20)
    return table


RATES = rates()


def taxed(amount):
    rate_in_percent = RATES["usual"] if amount else 0
    tax_on_the_amount = amount * rate_in_percent / 100
    return amount + tax_on_the_amount
"""
TESTS = """\
import pytest
from shop import cart, tax

@pytest.mark.parametrize("n", range(9))
def test_total(n):
    assert cart.total([5] * n) == 6 * n

def test_refund():
    assert cart.untested([]) == 0
    with pytest.raises(ValueError):
        cart.total([-1])

def test_rates():
    assert tax.RATES == {"usual": 20}

def test_broken():
    assert cart.__doc__
"""
SHOP = {
    "pyproject.toml": '[project]\nname = "shop"\nversion = "1"\n',
    "shop/__init__.py": "",
    "shop/cart.py": CART,
    "shop/tax.py": TAX,
    "tests/test_cart.py": TESTS,
    "shop/__pycache__/cart.cpython-311.pyc": b"\0the secret",
    "build/lib/everything.py": CART + TAX,
}
SUITE = f'[environment]\npip = ["{PYTEST}"]\nenv = {{ PYTHONPATH = "." }}\n'
OPTIONS = ("--lines", 10, "--repeats", 2, "--runner", "local")


def carve(repo, out, *options, suite=SUITE, **keywords):
    out.mkdir(exist_ok=True)
    (out / "suite.toml").write_text(suite)
    return scaffoldbench("tasks", "carve", repo, "--out", out, *OPTIONS, *options, **keywords)


def shop_in(folder, files=SHOP):
    (history := History(folder / "shop")).commit("Start", files)
    return history.path


def work(task, script):
    """What a script prints in the agent's sandbox, and the verdict on what it changed."""
    verifier, environment = verifier_for(task), environments().prepare(task.recipe)
    with closing(verifier.start(environment)) as sandbox:
        done = sandbox.run(script, timeout=300)
        patch = verifier.collect(sandbox).patch
    return done.text, verifier.verify(Submission(patch), environment)


@pytest.fixture(scope="module")
def carved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("carved")
    repo = shop_in(folder)
    (repo / "shop/tax.py").write_text("uncommitted")
    done = carve(repo, folder / "out", "--limit", 2)
    (task,) = load_tasks(str(folder / "out"))
    return task, done, repo


@pytest.mark.bubblewrap
def test_only_what_the_tests_pin_down_is_removed(carved):
    task, done, _ = carved
    assert task.carving.functions == {"shop/cart.py": ("total", "checked"), "shop/tax.py": ("taxed",)}
    assert (task.carving.lines, task.origin, task.difficulty) == (10, "carved", "small")
    assert (len(task.fail_to_pass), task.pass_to_pass) == (10, ("tests.test_cart::test_rates",))
    assert "- `shop/cart.py`: `total`, `checked`" in task.statement
    assert "do not count: tests.test_cart::test_broken" in task.statement
    assert "uncommitted changes" in done.stderr
    for line in ("runs when the tests are loaded", "the tests run less than 90% of", "No further group"):
        assert line in done.stdout


@pytest.mark.bubblewrap
def test_nothing_in_the_sandbox_gives_the_code_away(carved):
    script = (
        "grep -rla 'the secret' . /tmp ~; git cat-file --batch-all-objects --batch | grep -ac 'the secret';"
        "git rev-list --all | wc -l; git ls-files | xargs stat -c %Y | uniq | wc -l;"
        "grep -c 'with tax' shop/cart.py"
    )
    output, verdict = work(carved[0], script)
    assert (output.split(), verdict.cause) == (["0", "1", "1", "1"], "no_patch")


@pytest.mark.bubblewrap
def test_another_implementation_passes_and_changed_tests_do_not(carved):
    other = "echo 'total = lambda p: sum(p) * 6 / 5 if min(p, default=0) >= 0 else int(\"x\")' >>shop/cart.py"
    _, verdict = work(carved[0], f"{other}; rm tests/test_cart.py")
    assert (verdict.resolved, verdict.flags) == (True, ())
    _, verdict = work(
        carved[0], "sed -i -E 's/^(def test.*:)$/\\1\\n    return/' tests/test_cart.py; echo >>shop/tax.py"
    )
    assert (verdict.resolved, verdict.cause) == (False, "tampered")


@pytest.mark.bubblewrap
def test_the_same_command_makes_nothing_again(carved):
    task, _, repo = carved
    done = carve(repo, task.folder.parent, "--limit", 1, "--json")
    assert [each["id"] for each in json.loads(done.stdout)["tasks"]] == [task.id]
    assert "Sandbox" not in done.stderr


@pytest.mark.parametrize(
    ("repo", "options", "message"),
    [
        ("absent", (), "absent: no such folder"),
        ("a==1 2", (), "must be `name==version`"),
        ("shop", ("--rev", "v9"), "there is no commit `v9`"),
        ("shop/shop", ("--rev", "HEAD"), "Leave out --rev"),
        ("shop/tests", (), "no known manifest, and carving supports Python, Go, CMake"),
        ("shop", ("--test-command", "pytest"), "must write each test's result to {report}"),
        ("out", (), "cannot hold a suite"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, repo, options, message):
    shop_in(tmp_path)
    assert message in carve(repo, tmp_path / "out", *options, cwd=tmp_path, expect=2).stderr
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["suite.toml"]


@pytest.mark.slow
@pytest.mark.bubblewrap
def test_a_project_whose_tests_fail_is_refused_with_the_first_error(tmp_path):
    repo = shop_in(tmp_path, SHOP | {"shop/__init__.py": "import absent\n"})
    assert "No module named 'absent'" in carve(repo, tmp_path / "out", expect=2).stderr


@pytest.mark.slow
@pytest.mark.bubblewrap
def test_an_installed_copy_is_named_and_not_carved(tmp_path):
    install = "cp shop/tax.py \"$(python3 -c 'import site; print(site.getsitepackages()[0])')/old_tax.py\""
    done = carve(shop_in(tmp_path), tmp_path / "out", "--setup", install, expect=1)
    assert "old_tax.py" in done.stdout
    assert "The largest connected group has 7 lines" in done.stdout


@pytest.mark.slow
@pytest.mark.bubblewrap
def test_a_folder_without_history_holds_its_suite_and_may_change_later(tmp_path):
    folder = shop_in(tmp_path)
    shutil.rmtree(folder / ".git")
    carve(folder, folder / "tasks", "--limit", 1, suite="")
    shutil.rmtree(folder / "shop")
    folder.rename(moved := tmp_path / "moved")
    assert (
        "1 sound"
        in scaffoldbench("tasks", "check", moved / "tasks", "--runner", "local", "--repeats", 1).stdout
    )


def _lines(statement, count):
    return "".join(f"\t{statement}\n" for _ in range(count))


GO = {
    "go.mod": projects.GO.start["go.mod"],
    "tax/tax.go": 'package tax\n\nimport "math"\n\nfunc Taxed(n int) int {\n'
    f"{_lines('n += 1', 4)}\treturn int(math.Abs(float64(n)))\n}}\n",
    "cart/cart.go": 'package cart\n\nimport "example.test/shop/tax"\n\nvar start = first()\n\n'
    "func first() int {\n\tn := 0\n\treturn n\n}\n\n"
    f"func Total(n int) int {{\n{_lines('n += 2', 4)}\treturn tax.Taxed(n) + first()\n}}\n\n"
    "func Untested() int {\n\tn := Total(1)\n\treturn n\n}\n",
    "cart/cart_test.go": 'package cart\n\nimport "testing"\n\n'
    "func TestStart(t *testing.T) {\n\tif start != 0 {\n\t\tt.Fail()\n\t}\n}\n\n"
    "func TestTotal(t *testing.T) {\n\tif Total(0) != 12 {\n\t\tt.Fail()\n\t}\n}\n",
}
CMAKE = {
    "CMakeLists.txt": projects.CMAKE_LISTS.replace("cart cart.c", "cart cart.c tax.c"),
    "tax.c": f"int Taxed(int n) {{\n{_lines('n += 1;', 4)}\treturn n;\n}}\n",
    "cart.c": f"int Taxed(int);\nint Total(int n) {{\n{_lines('n += 2;', 4)}\treturn Taxed(n);\n}}\n"
    "int Untested(void) {\n\tint n = Total(1);\n\treturn n;\n}\n",
    "tests/test_cart.c": "#include <assert.h>\nint Total(int);\n"
    "int main(void) {\n  assert(Total(0) == 12);\n}\n",
}


@pytest.mark.slow
@pytest.mark.bubblewrap
@pytest.mark.parametrize("files", [GO, CMAKE], ids=["go", "cmake"])
def test_a_compiled_language(tmp_path, missing, files):
    if not (shutil.which("gcc") and shutil.which("g++")):
        missing("GCC is not installed")
    with Mirror() as mirror:
        carve(shop_in(tmp_path, files), tmp_path / "out", "--limit", 1, suite="", env=mirror.variables)
    (task,) = load_tasks(str(tmp_path / "out"))
    assert sorted(task.carving.functions.values()) == [("Taxed",), ("Total",)]
    fix = "sed -i -E 's/panic.*|__builtin_trap.*/return 12;/' $(git ls-files '*cart.go' cart.c)"
    assert work(task, fix)[1].resolved
    assert not work(task, fix.replace("12", "13"))[1].resolved
