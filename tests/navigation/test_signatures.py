"""The map quotes code as the file has it, and marks what it leaves out."""

import random
import re

import pytest

from scaffoldbench.navigation.languages import QUERIES, language_of
from scaffoldbench.navigation.outline import outline
from scaffoldbench.navigation.repomap import MapSettings, build_map
from scaffoldbench.navigation.signature import shortened
from scaffoldbench.navigation.sources import FolderSources
from tests.support.shop import write_tree


@pytest.mark.parametrize(
    ("language", "code", "shown"),
    [
        ("python", "WORD = r'[^, ]+'", "WORD = r'[^, ]+'"),
        ("python", "def f(pad='( )'): pass", "def f(pad='( )')"),
        ("python", "def f(a='x  y',\tb='\t'): pass", "def f(a='x  y',\tb='\t')"),
        ("python", "def f(one=(\n    1,\n)): pass", "def f(one=( 1, ))"),
        ("python", "def f(a,  # first\n      b): pass", "def f(a, … b)"),
        ("python", "def f(a='''x\n  y''', b=1): pass", "def f(a='''x…"),
        ("python", "def f(a) \\\n  -> int: pass", "def f(a) \\…"),
        ("python", "HELP = '''Usage:\n'''", "HELP = '''Usage:…"),
        ("python", "RESET = '\x1b[0m\u00a0'", "RESET = '…[0m…'"),
        ("python", f"LONG = '{'x' * 200}'", f"LONG = '{'x' * 101}…"),
        ("javascript", "function f(a = `${b}\n${c}`) {}", "function f(a = `${b}…"),
        ("javascript", "function f(a = /[, ]/ /* ( x ) */) {}", "function f(a = /[, ]/ /* ( x ) */)"),
        ("go", "package a\nconst Open = `{\n}`", "Open = `{…"),
        ("rust", "fn f(\n  /// first\n  a: u8,\n) {}", "fn f( … a: u8, )"),
        ("java", f"@{'Long' * 30} class A extends B {{}}", "…A extends B"),
        ("c", "int f(int a, /* one\n two */ int b) {}", "int f(int a, /* one…"),
        ("c", "#define TWICE(x) \\\n  x; x\n", "#define TWICE(x) \\…"),
        ("cpp", "void f(char c = ' ', Map m = { }) {}", "void f(char c = ' ', Map m = { })"),
    ],
)
def test_a_signature_is_the_files_own_text(language, code, shown):
    assert outline(code, language).symbols[0].signature == shown


@pytest.mark.parametrize(
    ("name", "whole", "short"),
    [
        ("total", "def total(self, currency)", "def total(…"),
        ("total", "def total(self)", "def total(self)"),
        ("Cart", "func (c *Cart) Cart(currency Money) int", "func (c *Cart) Cart(…"),
        ("Cart", "Cart::Cart(const Owner &owner)", "Cart::Cart(…"),
        ("RATE", "RATE = {'de': 0.19, 'fr': 0.2}", "RATE =…"),
    ],
)
def test_a_shortened_signature_keeps_the_name(name, whole, short):
    assert shortened(whole, name) == short


# A suffix's definition, a parameter that holds a string, and the quotes of a string that may span lines.
SCRIPT = ("function {name}({parameters}) {{}}", "p{n} = {text}", "`")
FORMS = {
    "py": ("def {name}({parameters}): pass", "p{n}={text}", '"""'),
    "js": SCRIPT,
    "ts": SCRIPT,
    "tsx": SCRIPT,
    "go": ("func {name}({parameters}) {{}}", "p{n} [len({text})]int", "`"),
    "rs": ("fn {name}({parameters}) {{}}", "p{n}: [u8; {text}.len()]", '"'),
    "java": ("void {name}({parameters}) {{}}", "@A({text}) int p{n}", '"""'),
    "c": ("void {name}({parameters}) {{}}", "int p{n}[sizeof({text})]", None),
    "cpp": ("void {name}({parameters}) {{}}", "Text p{n} = {text}", None),
}
TEXT = ["( )", "[^, ]+", ", )", "  ", "\t", " ", "é", "#", "//", "{", ":", ";", "...", "\x1b", "\u00a0"]


def random_parameters(draw, suffix):
    _, form, long_quote = FORMS[suffix]
    comment = "#" if suffix == "py" else "//"
    gaps = ["", " ", "   ", "\t", "\n", " \n\n    ", f" {comment} remark\n  "]
    if suffix != "py":
        gaps += [" /* a  , ) */ ", " /* up\ndown */ "]
    parameters = []
    for n in range(draw.randrange(5)):
        text = '"' + "".join(draw.choices(TEXT, k=draw.randrange(4))) + '"'
        if long_quote and draw.random() < 0.1:
            text = f"{long_quote}\nup\ndown{long_quote}"
        parameters.append(draw.choice(gaps) + form.format(n=n, text=text))
    return ",".join(parameters)


def pattern_of(shown):
    """Matches only the same text, but for a line break in place of a space and anything in place of `…`."""
    pieces = re.split(" ?… ?", shown)
    return ".+?".join(re.escape(piece).replace(r"\ ", r"(?: |[ \t]*\n\s*)") for piece in pieces)


def test_the_forms_cover_every_language():
    assert {language_of(f"a.{suffix}") for suffix in FORMS} == set(QUERIES)


@pytest.mark.parametrize("suffix", FORMS)
def test_all_the_code_in_a_map_is_in_the_file_and_each_gap_is_marked(suffix, tmp_path):
    draw = random.Random(suffix)
    heads = {}
    text = {"go": "package a\n", "java": "class A {\n"}.get(suffix, "")
    for number in range(200):
        code = FORMS[suffix][0].format(name=f"f{number}", parameters=random_parameters(draw, suffix))
        heads[text.count("\n") + 1] = code.removesuffix(" {}").removesuffix(": pass")
        text += f"{code}\n"
    write_tree(tmp_path, {f"a.{suffix}": text + "}" * (suffix == "java")})

    in_map = re.findall(r"(?m)^ (\d+) +(.*)", build_map(FolderSources(tmp_path), "", MapSettings()))
    in_outline = [(s.line, s.signature) for s in outline(text, language_of(f"a.{suffix}")).symbols]
    assert len(in_map) > 50
    for line, shown in in_map + in_outline:
        if shown != "class A":
            assert re.fullmatch(pattern_of(shown), heads[int(line)], re.DOTALL)
            assert "up down" not in shown
            assert "remark" not in shown
