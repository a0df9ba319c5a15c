import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scaffoldbench.navigation.languages import QUERIES, language_of
from scaffoldbench.navigation.outline import outline, source_text
from scaffoldbench.navigation.signature import MAX_SIGNATURE
from scaffoldbench.navigation.words import count_words

PYTHON = """\
from shop.tax import rate
LIMITS = {
    "items": 3,
}

class Cart(Base):
    @cached
    async def total(
        self,
        currency: Money = " ",
    ) -> int:  # in cents
        # rounded down
        return self.round(rate())
"""
JAVASCRIPT = """\
import { rate } from "./tax";
export class Cart extends Base {
  total(currency) { return this.round(rate()); }
  clear = () => { reset(); };
}
export const empty = (owner) => new Basket(owner);
Cart.prototype.size = function (unit) { return 0; };
"""
TYPESCRIPT = """\
export interface Priced { total(currency: Money): number }
type Cents = number;
enum Unit { Each }
export abstract class Cart extends Base {
  total(currency: Money): number { return rate(); }
}
function empty<T>(owner: T) {}
"""
GO = """\
package shop
const Limit = 3
type Cart struct {
	items []Item
}
func (c *Cart) Total(currency Money) int { return tax.Rate() }
func Empty() Cart { return build() }
"""
RUST = """\
pub struct Cart { items: Vec<Item> }
pub trait Priced { fn total(&self) -> u32; }
impl<T> Priced for Cart<T> {
    fn total(&self) -> u32 { tax::rate() + self.round() }
}
macro_rules! cents { () => {} }
"""
JAVA = """\
@Entity
public class Cart extends Base {
    Cart(Owner owner) {}
    @Override
    public int total(Money currency) { return tax.rate(); }
    enum Unit { EACH }
}
"""
C = """\
#define CENTS(x) ((x) * 100)
struct cart { int size; };
typedef unsigned money;
int cart_total(struct cart *c);
static char *cart_name(money m)
{
    return lookup(m);
}
"""
CPP = """\
namespace shop {
template <typename T>
class Cart : public Base {
  int total(Money currency) const;
};
const Item &Cart::first() { return tax::rate(); }
}
"""


@pytest.mark.parametrize(
    ("path", "text", "symbols", "references"),
    [
        (
            "a.py",
            PYTHON,
            [
                ("LIMITS", 2, 4, "LIMITS = {…"),
                ("Cart", 6, 13, "class Cart(Base)"),
                ("Cart.total", 7, 13, 'async def total( self, currency: Money = " ", ) -> int'),
            ],
            "tax rate Base cached Money round",
        ),
        (
            "a.js",
            JAVASCRIPT,
            [
                ("Cart", 2, 5, "export class Cart extends Base"),
                ("Cart.total", 3, 3, "total(currency)"),
                ("Cart.clear", 4, 4, "clear = () =>"),
                ("empty", 6, 6, "export const empty = (owner) =>"),
                ("size", 7, 7, "Cart.prototype.size = function (unit)"),
            ],
            "rate Base round Basket",
        ),
        *(
            (
                path,
                TYPESCRIPT,
                [
                    ("Priced", 1, 1, "export interface Priced"),
                    ("Priced.total", 1, 1, "total(currency: Money): number"),
                    ("Cents", 2, 2, "type Cents = number"),
                    ("Unit", 3, 3, "enum Unit"),
                    ("Cart", 4, 6, "export abstract class Cart extends Base"),
                    ("Cart.total", 5, 5, "total(currency: Money): number"),
                    ("empty", 7, 7, "function empty<T>(owner: T)"),
                ],
                "Money Base rate",
            )
            for path in ("a.ts", "a.tsx")
        ),
        (
            "a.go",
            GO,
            [
                ("Limit", 2, 2, "Limit = 3"),
                ("Cart", 3, 5, "type Cart struct {…"),
                ("Cart.Total", 6, 6, "func (c *Cart) Total(currency Money) int"),
                ("Empty", 7, 7, "func Empty() Cart"),
            ],
            "Item Money Rate build",
        ),
        (
            "a.rs",
            RUST,
            [
                ("Cart", 1, 1, "pub struct Cart"),
                ("Priced", 2, 2, "pub trait Priced"),
                ("Priced.total", 2, 2, "fn total(&self) -> u32"),
                ("Cart", 3, 5, "impl<T> Priced for Cart<T>"),
                ("Cart.total", 4, 4, "fn total(&self) -> u32"),
                ("cents", 6, 6, "macro_rules! cents { () => {} }"),
            ],
            "Item rate round",
        ),
        (
            "A.java",
            JAVA,
            [
                ("Cart", 1, 7, "public class Cart extends Base"),
                ("Cart.Cart", 3, 3, "Cart(Owner owner)"),
                ("Cart.total", 4, 5, "public int total(Money currency)"),
                ("Cart.Unit", 6, 6, "enum Unit"),
            ],
            "Base Owner Money rate",
        ),
        *(
            (
                path,
                C,
                [
                    ("CENTS", 1, 1, "#define CENTS(x) ((x) * 100)"),
                    ("cart", 2, 2, "struct cart"),
                    ("money", 3, 3, "typedef unsigned money"),
                    ("cart_total", 4, 4, "int cart_total(struct cart *c)"),
                    ("cart_name", 5, 8, "static char *cart_name(money m)"),
                ],
                "money lookup",
            )
            for path in ("a.c", "a.h")
        ),
        (
            "a.cpp",
            CPP,
            [
                ("shop", 1, 7, "namespace shop"),
                ("shop.Cart", 2, 5, "class Cart : public Base"),
                ("shop.Cart.total", 4, 4, "int total(Money currency) const"),
                ("shop.Cart.first", 6, 6, "const Item &Cart::first()"),
            ],
            "Base Money Item rate",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and language_of(value) else "",
)
def test_each_language_gives_its_definitions_and_references(path, text, symbols, references):
    found = outline(text, language_of(path))
    assert [(s.qualified, s.first_line, s.last_line, s.signature) for s in found.symbols] == symbols
    assert set(references.split()) <= set(found.references)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-32"),
        lambda text: text.encode("cp1252"),
        lambda text: text.encode().rstrip(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(save):
    text = "def café(): pass\n" + PYTHON
    assert outline(source_text(save(text)), "python") == outline(text, "python")


def test_what_parses_is_kept_from_a_file_with_a_syntax_error():
    found = outline("def before(): pass\n\nif (:\n\ndef after(): pass\n", "python")
    assert "before" in [symbol.name for symbol in found.symbols]


def test_minified_and_binary_files_have_no_outline():
    assert outline("function a(){};" * 1000, "javascript") == ([], {}, {}, {}, [], [])
    assert outline("def a(): pass\n\0", "python") == ([], {}, {}, {}, [], [])


@given(st.sampled_from(sorted(QUERIES)), st.data())
def test_damaged_source_still_gives_printable_signatures_on_real_lines(language, data):
    text = data.draw(st.sampled_from([PYTHON, JAVASCRIPT, TYPESCRIPT, GO, RUST, JAVA, C, CPP]))
    cut = data.draw(st.integers(0, len(text)))
    text = text[:cut] + data.draw(st.text("\x1b\u202e\u2028é{(\n ")) + text[cut + 3 :]
    for symbol in outline(text, language).symbols:
        assert symbol.signature.isprintable()
        assert len(symbol.signature) <= MAX_SIGNATURE
        assert 1 <= symbol.first_line <= symbol.line <= symbol.last_line <= text.count("\n") + 1


def test_spellings_of_one_name_share_their_words():
    assert count_words("parse_date").keys() == count_words("parseDate").keys()
    assert count_words("parsing dates").keys() < count_words("ParseDate").keys()
    assert count_words("query").keys() == count_words("queries").keys()
    assert "http" in count_words("HTTPServer")
