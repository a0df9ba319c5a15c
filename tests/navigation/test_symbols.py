import pytest

from scaffoldbench.tools.protocol import ToolError
from scaffoldbench.tools.symbols import read_symbol


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("Report.total", ""),
        ("Report::total()", "shop"),
        ("total", "shop/report.py"),
        ("report.Report.total", ""),
    ],
)
def test_a_symbol_is_read_as_a_range_of_its_file(workspace, name, path):
    found = read_symbol(workspace, name, path)
    assert found.text == "shop/report.py\n2\t    def total(self) -> int:\n3\t        return 0"
    assert (found.kind, found.path) == ("file", "shop/report.py")
    assert found.details == {"start_line": 2, "end_line": 3, "total_lines": 3}


def test_every_definition_of_one_name_is_shown_with_its_decorator(workspace):
    text = read_symbol(workspace, "owner").text
    assert "13\t    @property\n" in text
    assert "17\t    @owner.setter\n" in text


def test_a_long_class_ends_in_a_list_of_its_members(workspace):
    lines = read_symbol(workspace, "Cart", max_lines=7).text.split("\n")
    assert lines[8:] == [
        "[lines 11-19 are not shown; they define:]",
        "14\tdef owner(self)",
        "18\tdef owner(self, name)",
    ]


def test_it_reads_the_file_as_it_is_now_in_any_language(workspace):
    workspace.sandbox.write("a.go", b"package a\r\n\r\nfunc (c *Cart) Size() int {\r\n\treturn 1\r\n}\r\n")
    assert (
        read_symbol(workspace, "Cart.Size").text
        == "a.go\n3\tfunc (c *Cart) Size() int {\n4\t\treturn 1\n5\t}"
    )


@pytest.mark.parametrize(
    ("name", "path", "message"),
    [
        ("total", "", "2 definitions.*\nshop/cart.py:9: Cart.total\nshop/report.py:2: Report.total"),
        ("vat_rates", "shop/tax.py", "Did you mean `vat_rate`"),
        ("absent(", "", "no definition"),
        ("total", "README.md", "no definition"),
        ("total", "shop/absent.py", "does not exist"),
    ],
)
def test_mistakes_are_explained(workspace, name, path, message):
    with pytest.raises(ToolError, match=message):
        read_symbol(workspace, name, path)
