"""What hidden tests need that a statement does not give, in each language, with nothing run."""

import pytest

from scaffoldbench.authoring.git_history import Repository
from scaffoldbench.authoring.mine.candidate import candidate_from
from scaffoldbench.authoring.mine.fairness.review import review
from scaffoldbench.task.hidden_tests import CommandTests
from scaffoldbench.task.recipe import Recipe
from scaffoldbench.task.task import Task
from tests.support.projects import CARGO_TOML, CMAKE_LISTS, FIX, Project, pom

PYTHON = {"setup.py": "", "shop/__init__.py": ""}
GO = {"go.mod": "module example.test/shop\n"}
RUST = {"Cargo.toml": CARGO_TOML}


@pytest.fixture
def mined(tmp_path):
    """The reviewed task and its flags. A file is its text, or a pair of its text and what the fix appends."""

    def reviewed(files, fail_to_pass=(), pass_to_pass=(), statement=FIX, errors="", **replaced):
        start = {path: text if isinstance(text, str) else text[0] for path, text in files.items()}
        start = {path: text for path, text in start.items() if text is not None}
        fix = {path: "".join(filter(None, text)) for path, text in files.items() if not isinstance(text, str)}
        for old, new in replaced.values():
            fix |= {
                path: fix.get(path, text).replace(old, new) for path, text in start.items() if old in text
            }
        repository = Repository(Project(start, fix).history(tmp_path / "shop").path)
        candidate = candidate_from(next(repository.history("HEAD", None)), repository, max_lines=500)
        lists = {"fail_to_pass": tuple(fail_to_pass), "pass_to_pass": tuple(pass_to_pass)}
        task = Task("shop", statement, Recipe(), CommandTests("true"), **lists)
        found = review(task, candidate, errors)
        return found.applied_to(task), found.flags

    return reviewed


NEW_FUNCTIONS = {
    "python": (
        PYTHON
        | {
            "shop/cart.py": (
                "",
                'def tax(net, *, rate=20):\n    """The tax on a price."""\n    return SECRET\n',
            ),
            "tests/test_cart.py": ("", "from shop.cart import tax\n\ndef test_tax():\n    assert tax(5)\n"),
        },
        "in `shop.cart`:\n\n```\ndef tax(net, *, rate=20)\n    | The tax on a price.\n```",
    ),
    "go": (
        GO
        | {
            "cart/cart.go": (
                "package cart\n\ntype Cart struct{}\n",
                "// Tax is the tax.\nfunc (c *Cart) Tax(rate int) (int, error) { return SECRET }\n",
            ),
            "cart/cart_test.go": ("package cart\n", "func TestTax(t *testing.T) { new(Cart).Tax(1) }\n"),
        },
        "in `cart`:\n\n```\nfunc (c *Cart) Tax(rate int) (int, error)\n    | Tax is the tax.\n```",
    ),
    "rust": (
        RUST
        | {
            "src/lib.rs": (
                "pub struct Cart;\n",
                "impl Cart {\n    /// The tax.\n    pub fn tax(&self, rate: u8) -> u32 { SECRET }\n}\n",
            ),
            "tests/cart.rs": ("", "#[test]\nfn taxed() { assert_eq!(shop::Cart.tax(1), 2); }\n"),
        },
        "impl Cart\n    pub fn tax(&self, rate: u8) -> u32\n        | The tax.\n",
    ),
    "javascript": (
        {
            "package.json": "{}",
            "cart.js": ("", "exports.tax = (net, rate = 20) => SECRET;\n"),
            "test/cart.test.js": ("", "const { tax } = require('../cart');\nit('taxes', () => tax(5));\n"),
        },
        "exports.tax = (net, rate = 20) =>\n",
    ),
    "typescript": (
        {
            "package.json": "{}",
            "src/cart.ts": ("", "export function tax(net: number): number { return SECRET; }\n"),
            "test/cart.test.ts": ("", "import { tax } from '../src/cart';\nit('taxes', () => tax(5));\n"),
        },
        "in `src/cart`:\n\n```\nexport function tax(net: number): number\n",
    ),
    "java": (
        {
            "pom.xml": pom(),
            "src/main/java/shop/Tax.java": (
                "package shop;\n",
                "public class Tax {\n  @Deprecated\n  public static int on(int net) { return SECRET; }\n}\n",
            ),
            "src/test/java/shop/TaxTest.java": ("", "class TaxTest { void taxes() { Tax.on(5); } }\n"),
        },
        "public class Tax\n    public static int on(int net)\n",
    ),
    "c": (
        {
            "CMakeLists.txt": CMAKE_LISTS,
            "cart.h": ("", "int *tax(int net);\n"),
            "cart.c": ("", "int *tax(int net) { return SECRET; }\n"),
            "tests/test_cart.c": ("", "int main(void) { return !tax(5); }\n"),
        },
        "in `cart.h`:\n\n```\nint *tax(int net)\n```",
    ),
    "c++": (
        {
            "CMakeLists.txt": CMAKE_LISTS,
            "cart.hpp": ("", "class Till {\n public:\n  int tax(int net) const { return SECRET; }\n};\n"),
            "tests/test_cart.cc": ("", "TEST(Cart, Taxes) { EXPECT_EQ(Till().tax(5), 1); }\n"),
        },
        "class Till\n    int tax(int net) const\n",
    ),
    "a language with no grammar": (
        {"cart.rb": ("", "def tax_on(net) = SECRET\n"), "spec/cart_spec.rb": ("", "expect(tax_on(5))\n")},
        "New names: `tax_on`.",
    ),
}


@pytest.mark.parametrize(("files", "given"), NEW_FUNCTIONS.values(), ids=NEW_FUNCTIONS)
def test_a_new_function_is_given_without_its_body(mined, files, given):
    task, flags = mined(files)
    assert task.statement.startswith(f"{FIX}\n\n## Interface\n")
    assert given in task.statement
    assert "SECRET" not in task.statement
    assert not flags


def python(code, test, **others):
    return PYTHON | {"shop/cart.py": code, "tests/test_cart.py": ("from shop import cart\n", test)} | others


def test_a_new_parameter_is_given_only_where_the_tests_pass_it(mined):
    code = "def summed(items):\n    return sum(items)\n\ndef total(items):\n    return summed(items)\n"
    test = "def test_free():\n    assert cart.total([0], skip_free=True) == 0\n"
    task, _ = mined(python(code, test), a=("(items):", "(items, skip_free=False):"))
    assert "def total(items, skip_free=False)" in task.statement
    assert "summed" not in task.statement


def test_an_option_with_no_definition_is_given_by_name(mined):
    files = {
        "package.json": "{}",
        "cart.js": "exports.total = (items, options) => sum(items);\n",
        "test/cart.test.js": ("", "it('skips', () => total([], { skipFree: true }));\n"),
    }
    task, _ = mined(files, a=("sum(items)", "options.skipFree ? 0 : sum(items.toSorted())"))
    assert task.statement.endswith("New names: `skipFree`.")


def test_a_new_module_is_given_by_name(mined):
    files = python("def total(): ...\n", "from shop import till\n\ndef test_total():\n    till.total()\n")
    task, _ = mined(files | {"shop/till.py": (None, "from shop.cart import total\n")})
    assert task.statement.endswith("New names: `till` in `shop`.")


def test_a_fix_that_the_tests_see_only_by_its_behaviour_adds_nothing(mined):
    code = "class Cart(Base):\n    items = ()\n"
    added = "    def total(self):\n        return helper(self.items)\n\ndef helper(items):\n    return 3\n"
    test = "def test_total():\n    helper = cart.Cart()\n    assert helper.total() == 3, 'a wrong total'\n"
    task, flags = mined(
        python((code, added), test, **{"shop/base.py": "class Base:\n    def total(s): ...\n"})
    )
    assert (task.statement, flags) == (FIX, ())


def test_a_common_name_is_given_if_the_tests_fail_for_lack_of_it(mined):
    code = ("# A total.\nclass Cart(Base):\n", "    def total(self):\n        return 3\n")
    test = "def test_total():\n    assert cart.Cart().total() == 3\n"
    task, _ = mined(python(code, test), errors="AttributeError: 'Cart' object has no attribute 'total'")
    assert "class Cart(Base)\n    def total(self)\n" in task.statement


def test_the_exact_text_of_an_error_is_given(mined):
    files = RUST | {
        "src/lib.rs": 'pub fn price(text: &str) -> Result<u32, &str> {\n    Err("no digit")\n}\n',
        "tests/price.rs": '#[test]\nfn empty() {\n    assert_eq!(price(""), Err("no digit"));\n}\n',
    }
    task, flags = mined(files, ["price::empty"], a=("no digit", "blank, expected a price"))
    assert task.statement.endswith("```\nblank, expected a price\n```")
    assert not flags


def test_the_text_of_a_test_inside_a_source_file_is_not_the_fixs(mined):
    tests = (
        '#[cfg(test)]\nmod tests {\n    #[test]\n    fn a() { price("a price that is not a number"); }\n}\n'
    )
    files = RUST | {"src/lib.rs": ("pub fn price(text: &str) { one(); }\n", tests)}
    assert mined(files, a=("one", "other"))[0].statement == FIX


RAISES = (
    "def total(items):\n",
    '    raise LookupError(f"the cart has {len(items) - SECRET} items, "\n "too few")\n',
)
EXPECTS = 'def test_few():\n    raises(LookupError, f, "input", match=r"cart has \\d items, too few")\n'


def test_a_message_is_given_as_the_test_has_it_and_with_its_type(mined):
    task, _ = mined(python(RAISES, EXPECTS))
    assert "Errors and warnings: `LookupError`." in task.statement
    assert task.statement.endswith("```\ncart has \\d items, too few\n```")


def test_what_the_statement_has_is_not_given_again(mined):
    statement = 'Raise a LookupError that says "the cart has 2 items, too few" for a small cart.'
    assert mined(python(RAISES, EXPECTS), statement=statement)[0].statement == statement


def test_text_in_a_file_of_expected_output_is_given_and_stays_inside_its_fence(mined):
    files = python(("", "print('``` Thank you for shopping')\n"), "")
    task, _ = mined(files | {"tests/data/receipt.txt": ("Total\n", "``` Thank you for shopping\n")})
    assert task.statement.endswith("````\n``` Thank you for shopping\n````")


BOUND = {"shop/_bounds.py": ("class Bound:\n    closed = True\n", "    closed = False\n")}
READS_BOUND = "from shop._bounds import Bound\n\ndef test_open():\n    assert not Bound().closed\n"
READS_TOTAL = "def test_total():\n    assert cart.total([]) == 0\n"
OPEN, TOTAL = "tests.test_cart::test_open", "tests.test_cart::test_total"


def test_a_task_is_flagged_if_every_test_reads_a_private_class(mined):
    task, flags = mined(python("", READS_BOUND, **BOUND), [OPEN])
    assert flags == ("tests private code: every test of the fix reads Bound",)
    assert task.fail_to_pass == (OPEN,)


def test_a_class_that_the_package_exports_is_public(mined):
    files = python("", READS_BOUND, **BOUND) | {"shop/__init__.py": "from shop._bounds import Bound\n"}
    assert not mined(files, [OPEN])[1]


def test_an_old_test_that_only_failed_to_import_does_not_count_as_one_that_remains(mined):
    files = PYTHON | BOUND | {"tests/test_cart.py": (READS_TOTAL, READS_BOUND)}
    assert "every test of the fix" in mined(files, [OPEN, TOTAL])[1][0]


def test_a_private_name_that_the_visible_tests_use_is_known(mined):
    old, new = (f"def test_{name}():\n    assert cart._sum([]) == 0\n" for name in ("old", "total"))
    files = PYTHON | {
        "shop/cart.py": ("def _sum(items):\n", "    return 0\n"),
        "tests/test_cart.py": (old, new),
    }
    assert not mined(files, [TOTAL])[1]


PRIVATE_READERS = {
    "python, through a helper": (
        python(
            ("_seen = []\n", "x = 1\n"),
            f"def seen():\n    return cart._seen\n\ndef test_inner(n):\n    assert seen()\n{READS_TOTAL}",
        ),
        ["tests.test_cart::test_inner[test_total]"],
        TOTAL,
    ),
    "python, in a mock": (
        python(
            ("_seen = []\n", "x = 1\n"), f"@patch('shop.cart._seen')\ndef test_inner(): ...\n{READS_TOTAL}"
        ),
        ["tests.test_cart::test_inner"],
        TOTAL,
    ),
    "go": (
        GO
        | {
            "state.go": "package shop\n\ntype Cart struct{ cached int }\n",
            "cart.go": ("package shop\n", "var x = 1\n"),
            "cart_test.go": (
                "package shop\n",
                "func TestInner(t *testing.T) { _ = Cart{}.cached }\n"
                "func TestTotal(t *testing.T) { Total() }\n",
            ),
        },
        ["example.test/shop::TestInner", "example.test/shop::TestInner/empty"],
        "example.test/shop::TestTotal",
    ),
    "rust": (
        RUST
        | {
            "src/lib.rs": (
                "fn cached() {}\npub fn total() {}\n",
                "pub fn x() {}\n"
                * 9
                + "#[cfg(test)]\nmod tests {\n    #[test]\n    fn inner() { cached(); }\n"
                "    #[test]\n    fn outer() { total(); }\n}\n",
            )
        },
        ["shop::tests::inner"],
        "shop::tests::outer",
    ),
    "javascript": (
        {
            "package.json": "{}",
            "cart.js": ("cart._seen = [];\n", "x = 1;\n"),
            "test/cart.test.js": (
                "",
                "describe('a cart', () => {\n  it.each([1])('sums %d items inside', () => cart._seen);\n"
                "  it('sums', () => cart.total());\n});\n",
            ),
        },
        ["cart.test.js::a cart sums 1 items inside"],
        "cart.test.js::a cart sums",
    ),
    "java": (
        {
            "pom.xml": pom(),
            "src/main/java/shop/Cart.java": (
                "public class Cart { static int cached() {} }\n",
                "class X {}\n",
            ),
            "src/test/java/shop/CartTest.java": (
                "",
                "class CartTest {\n  void inner() { Cart.cached(); }\n  void outer() { Cart.total(); }\n}\n",
            ),
        },
        ["shop.CartTest::inner"],
        "shop.CartTest::outer",
    ),
    "c": (
        {
            "CMakeLists.txt": CMAKE_LISTS,
            "cart.c": ("static int cached(void) { return 0; }\n", "int x;\n"),
            "tests/test_cart.c": ("", "void inner(void) { cached(); }\nvoid outer(void) { total(); }\n"),
        },
        ["cart::inner", "cart::cart"],
        "cart::outer",
    ),
}


@pytest.mark.parametrize(("files", "private", "public"), PRIVATE_READERS.values(), ids=PRIVATE_READERS)
def test_tests_that_read_private_code_are_left_out_if_others_remain(mined, files, private, public):
    task, flags = mined(files, [*private, public], ["an old test"])
    assert (task.fail_to_pass, task.pass_to_pass, flags) == ((public,), ("an old test",), ())


@pytest.mark.parametrize(
    "files",
    [
        python(("", "def _rounded(): ...\n"), f"from shop.cart import _rounded\n{READS_TOTAL}"),
        GO
        | {
            "cart.go": ("package shop\n", "func _rounded() {}\n"),
            "cart_test.go": (
                "package shop\n",
                "func TestA() { _rounded() }\nfunc test_total() { Total() }\n",
            ),
        },
    ],
    ids=["imported", "compiled"],
)
def test_a_new_private_name_that_stops_every_test_is_flagged_and_not_given(mined, files):
    task, flags = mined(files, [TOTAL])
    assert flags == ("tests private code: the tests cannot run without the fix's own _rounded",)
    assert task.statement == FIX


def test_a_short_statement_of_a_long_fix_is_flagged(mined):
    code = "".join(f"x{number} = y\n# A comment.\n" for number in range(40))
    assert mined(python(("", code), READS_TOTAL))[1] == (
        "says too little: 13 words for 40 new lines of code",
    )


@pytest.mark.parametrize(
    "code",
    ["def (:\n  '''", "x = " + "(" * 3000 + ")" * 3000, "x = " + "'ab cd' + " * 3000 + "y", b"\xff\xfe\x00a"],
    ids=["broken", "deep", "long", "binary"],
)
def test_code_that_cannot_be_read_adds_nothing(mined, code):
    code = code if isinstance(code, str) else code.decode("latin-1")
    task, flags = mined(python(("", code), READS_TOTAL), [TOTAL])
    assert (task.statement, flags) == (FIX, ())


def test_a_new_benchmark_that_only_has_to_compile_is_flagged(mined):
    old = "package cart\n\nfunc TestOld(t *testing.T) { Total() }\n"
    files = {
        "cart/cart.go": ("package cart\n", "func Tax() int { return 20 }\n"),
        "cart/cart_test.go": (old, "func BenchmarkTax(b *testing.B) { Tax() }\n"),
    }
    _, flags = mined(GO | files, fail_to_pass=["example.test/shop/cart::TestOld"])
    assert flags == ("has weak tests: no test runs the new test code, which only has to compile",)
