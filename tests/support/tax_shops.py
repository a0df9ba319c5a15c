"""One tiny shop in four languages. `tax(199, 0.1)` is 19, and the hidden tests want 20."""

import difflib
import shutil
from dataclasses import dataclass, field

from scaffoldbench.grading.choose import run_hidden_tests
from scaffoldbench.task.hidden_tests import CommandTests
from scaffoldbench.task.task import Task
from tests.support.sandboxes import PYTEST, environment_with


@dataclass(frozen=True)
class Shop:
    files: dict
    bug: str
    """The file that has it."""
    fix: tuple
    """The text to replace in that file, and its replacement."""
    hidden: dict
    command: str
    needs: str = "bash"
    recipe: dict = field(default_factory=dict)
    fail_to_pass: tuple = ()
    pass_to_pass: tuple = ()

    @property
    def is_installed(self):
        return shutil.which(self.needs, path="/usr/local/bin:/usr/bin:/bin") is not None

    def environment(self):
        return environment_with(self.files, **self.recipe)

    def task(self):
        return Task(
            id="tax",
            statement="Tax is rounded down.",
            recipe=self.environment().recipe,
            tests=CommandTests(self.command, 120),
            gold_patch=self.diff(self.fixed()),
            test_patch=self.diff(self.hidden),
            fail_to_pass=self.fail_to_pass,
            pass_to_pass=self.pass_to_pass,
        )

    def graded(self, changes):
        return run_hidden_tests(self.task(), self.diff(changes), self.environment())

    def edit(self, path, old, new):
        assert old in self.files[path]
        return {path: self.files[path].replace(old, new)}

    def fixed(self, more=""):
        return {self.bug: self.edit(self.bug, *self.fix)[self.bug] + more}

    def instead(self, code, more=""):
        """The buggy expression or statement replaced by this."""
        return {self.bug: self.edit(self.bug, self.fix[0], code)[self.bug] + more}

    def adding(self, code, path=None):
        path = path or self.bug
        return {path: self.files[path] + code}

    def diff(self, changes):
        """A git patch that gives these files this content, or with `None` deletes them."""
        patch = ""
        for path, text in changes.items():
            old = self.files.get(path)
            mode = "new file" if old is None else "deleted file" if text is None else ""
            patch += f"diff --git a/{path} b/{path}\n" + (mode and f"{mode} mode 100644\n")
            names = "/dev/null" if old is None else f"a/{path}", "/dev/null" if text is None else f"b/{path}"
            lines = [(each or "").splitlines(keepends=True) for each in (old, text)]
            patch += "".join(difflib.unified_diff(*lines, *names))
        return patch.encode()


_PYTHON_FILES = {
    "shop/__init__.py": "",
    "shop/tax.py": "def tax(amount, rate):\n    return int(amount * rate)\n",
    "shop/cart.py": """\
import json
from pathlib import Path

from shop.tax import tax
from spec.money import CENTS

RATES = json.loads((Path(__file__).parent / "rates.json").read_text())


def total(amount, country):
    return amount + tax(amount, RATES[country])
""",
    "shop/rates.json": '{"xx": 0.1}\n',
    "shop/compare.py": """\
TOLERANCE = 0


def same(got, want):
    return abs(got - want) <= TOLERANCE
""",
    "shop/testing.py": "def check(got, want):\n    if got != want:\n        raise AssertionError(got)\n",
    "spec/__init__.py": "",
    "spec/money.py": "CENTS = 100\n",
    "pyproject.toml": '[project]\nname = "shop"\n',
    "golden/receipt.txt": "20\n",
    "scripts/ci": '#!/bin/bash\nset -e\n"$(dirname "$0")/steps.sh"\n',
    "scripts/steps.sh": "#!/bin/bash\npython checks/rounding.py\n",
    "tests/test_old.py": "from shop.tax import tax\n\n\ndef test_zero():\n    assert tax(0, 0.1) == 0\n",
    "README.md": "A shop.\n",
}


def python_shop(check="assert tax(199, 0.1) == 20", imports=""):
    test = f"from shop.tax import tax\n{imports}\n\ndef test_rounds():\n    {check}\n"
    return Shop(
        _PYTHON_FILES,
        "shop/tax.py",
        ("return int(amount * rate)", "return round(amount * rate)"),
        {"tests/test_tax.py": test},
        "python -m pytest -q -p no:cacheprovider tests --junitxml={report}",
        recipe={"pip": (PYTEST,), "env": {"PYTHONPATH": "."}},
        fail_to_pass=("tests/test_tax.py::test_rounds",),
        pass_to_pass=("tests/test_old.py::test_zero",),
    )


PYTHON = python_shop()
PYTHON_BY_EXIT = Shop(
    _PYTHON_FILES,
    PYTHON.bug,
    PYTHON.fix,
    {"checks/rounding.py": "from shop.tax import tax\n\nassert tax(199, 0.1) == 20\n"},
    "bash scripts/ci",
    recipe=PYTHON.recipe,
)
JAVASCRIPT = Shop(
    {
        "package.json": '{\n  "name": "shop",\n  "main": "lib/tax.js"\n}\n',
        "lib/tax.js": "function tax(amount, rate) {\n  return Math.floor(amount * rate);\n}\n"
        "exports.tax = tax;\n",
    },
    "lib/tax.js",
    ("return Math.floor(amount * rate);", "return Math.round(amount * rate);"),
    {
        "test/tax.test.js": """\
const test = require("node:test");
const assert = require("node:assert");
const { tax } = require("..");

test("rounds", () => {
  assert.equal(tax(199, 0.1), 20);
});
"""
    },
    "node --test",
    needs="node",
)
GO = Shop(
    {
        "go.mod": "module example.com/shop\n\ngo 1.17\n",
        "tax.go": "package shop\n\nfunc Tax(amount int, rate float64) int {\n"
        "\treturn int(float64(amount) * rate)\n}\n",
        "near.go": "package shop\n\nfunc Near(got, want int) bool {\n\treturn got == want\n}\n",
    },
    "tax.go",
    ("return int(float64(amount) * rate)", "return int(float64(amount)*rate + 0.5)"),
    {
        "tax_test.go": """\
package shop

import "testing"

func TestRounds(t *testing.T) {
\tif !Near(Tax(199, 0.1), 20) {
\t\tt.Fatal("rounded down")
\t}
}
"""
    },
    "go test -vet=off ./...",
    needs="go",
    # From release 1.20 on, Go compiles its standard library on first use.
    recipe={"setup": ("go build testing",)},
)
RUST = Shop(
    {
        "Cargo.toml": '[package]\nname = "shop"\nversion = "0.1.0"\nedition = "2018"\n',
        "src/lib.rs": "pub fn tax(amount: u32, rate: f64) -> u32 {\n    (amount as f64 * rate) as u32\n}\n",
    },
    "src/lib.rs",
    ("(amount as f64 * rate) as u32", "(amount as f64 * rate).round() as u32"),
    {"tests/tax.rs": "use shop::*;\n\n#[test]\nfn rounds() {\n    assert_eq!(tax(199, 0.1), 20);\n}\n"},
    "cargo test --offline --tests",
    needs="cargo",
)
