import pytest
from hypothesis import given
from hypothesis import strategies as st

from scaffoldbench.tools.protocol import ToolError
from scaffoldbench.tools.search_replace import SearchReplace
from scaffoldbench.tools.search_replace_parser import EditBlock, parse_blocks

BODY = "<<<<<<< SEARCH\nold\n=======\nnew\n>>>>>>> REPLACE\n"
SOURCE = """\
class Cart:
    def total(self, prices, discount):
        subtotal = sum(price.amount for price in prices)  # in cents

        if discount:
            subtotal -= discount.amount
        return subtotal
"""
LINES = st.lists(st.sampled_from(["x\n", "\n", "```\n", "=======\n", "========\n", *BODY.splitlines(True)]))


def edit(text, search, replace, **settings):
    (start, end, new), step, _ = SearchReplace(**settings).match(text, EditBlock("a.py", search, replace))
    return step, text[:start] + new + text[end:]


def refusal(*arguments, **settings):
    with pytest.raises(ToolError) as raised:
        edit(*arguments, **settings)
    return raised.value.details["outcome"]


@pytest.mark.parametrize(
    "text",
    [
        f"src/a.py\n{BODY}",
        f"Here is the fix.\n\nsrc/a.py\n```python\n{BODY}```\nDone.",
        f"```python\nsrc/a.py\n{BODY}```",
        f"```src/a.py\n{BODY}```",
        f"**File: `src/a.py`**\n\n{BODY}",
        f"### src/a.py:\n{BODY}".replace("\n", "\r\n"),
        f"Now I change `src/a.py` like this:\n{BODY}",
        "".join(f"  {line}" for line in f"src/a.py\n{BODY}".splitlines(True)),
        f"src/a.py\n{BODY.replace('=======', '======')}".rstrip(),
    ],
)
def test_blocks_are_read_as_models_write_them(text):
    assert list(parse_blocks(text)) == [EditBlock("src/a.py", "old\n", "new\n")]


def test_a_block_with_no_path_edits_the_file_before():
    text = f"Makefile\n{BODY}\nAnd also this.\n{BODY}.gitignore\n{BODY}my docs/a b.md\n{BODY}"
    assert [block.path for block in parse_blocks(text)] == [
        "Makefile",
        "Makefile",
        ".gitignore",
        "my docs/a b.md",
    ]


@given(LINES, LINES)
def test_any_text_can_be_written_as_a_block(search, replace):
    block = EditBlock("docs/a.rst", "".join(search), "".join(replace))
    assert list(parse_blocks(f"{block}\n{block}")) == [block, block]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (BODY, "names no file"),
        (f"a.py\n{BODY.replace('=======', '')}", "no `=======`"),
        (f"a.py\n{BODY.replace('>>>>>>> REPLACE', '')}", "no `>>>>>>> REPLACE`"),
        (f"a.py\n{BODY.replace('<<<<<<< SEARCH', '')}", "no `<<<<<<< SEARCH`"),
        (f"a.rst\n{BODY.replace('old', '=======')}", "markers longer"),
    ],
)
def test_a_malformed_block_is_an_attempt_and_spoils_no_other(text, problem):
    bad, good = parse_blocks(f"{text}b.py\n{BODY}")
    assert problem in bad.malformed
    assert good == EditBlock("b.py", "old\n", "new\n")


def test_prose_is_no_block():
    assert list(parse_blocks("Summary\n=======\nI used a `<<<<<<< SEARCH` block.\n")) == []


@pytest.mark.parametrize("indent", ["", "    ", "\t", " " * 12])
def test_a_replacement_is_indented_as_the_file_is(indent):
    step = "\t" if indent == "\t" else "    "
    replace = f"{indent}if subtotal < 0:\n{indent}{step}return 0\n{indent}return subtotal\n"
    expected = SOURCE.replace(
        "        return", "        if subtotal < 0:\n            return 0\n        return"
    )
    assert edit(SOURCE, f"{indent}return subtotal\n", replace) == ("whitespace", expected)


def test_spaces_become_tabs_in_a_file_of_tabs():
    found = edit(
        "f {\n\tif a {\n\t\tb\n\t}\n}\n", "  if a {\n    b\n", "  if a {\n    if c {\n      b\n    }\n"
    )
    assert found == ("whitespace", "f {\n\tif a {\n\t\tif c {\n\t\t\tb\n\t\t}\n\t}\n}\n")


def test_misquoted_context_stays_as_the_file_has_it():
    search = SOURCE.replace("in cents", "in cent").replace("\n\n", "\n")
    replace = search.replace("-= discount", "-= 2 * discount")
    assert edit(SOURCE, search, replace) == ("similar", SOURCE.replace("-= discount", "-= 2 * discount"))
    assert refusal(SOURCE, search, replace, threshold=1) == "no_match"
    assert refusal(SOURCE, search, replace, last_step="whitespace") == "no_match"


def test_changing_a_line_that_is_not_there_is_refused():
    assert refusal(SOURCE, f"{SOURCE}        zz\n", SOURCE) == "no_match"


@pytest.mark.parametrize("search", [SOURCE, SOURCE.replace("    ", "  "), SOURCE.replace("cents", "cent")])
def test_ambiguity_is_refused_at_every_step(search):
    assert refusal(f"{SOURCE}\n{SOURCE}", search, "pass\n") == "ambiguous"


def test_a_blank_line_that_is_not_there_joins_no_lines():
    assert edit("a = 1\nb = 2\n", "\nb = 2\n", "c = 3\n") == ("whitespace", "a = 1\nc = 3\n")


def test_the_last_line_can_be_deleted_from_a_file_with_no_final_newline():
    assert edit("a\nb", "b\n", "") == ("exact", "a")


def test_a_near_match_is_found_in_a_very_long_file():
    filler = "".join(f"value_{number} = compute({number})\n" for number in range(15_000))
    search = SOURCE.replace("cents", "cent")
    assert edit(filler + SOURCE + filler, search, search + "# end\n")[1] == f"{filler}{SOURCE}# end\n{filler}"


@pytest.mark.parametrize("rest", ["\nb = 2\n", "\n", ""])
def test_deleting_the_end_of_a_line_keeps_its_line_break(rest):
    assert edit(f"a = 1  # old{rest}", "  # old\n", "") == ("exact", f"a = 1{rest}")
