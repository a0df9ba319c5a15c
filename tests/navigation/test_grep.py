import pytest

from scaffoldbench.tools.grep import grep
from scaffoldbench.tools.protocol import ToolError


def places(observation):
    return [":".join(line.split(":")[:2]) for line in observation.text.split("\n")]


def test_definitions_come_first_then_source_then_documents_and_tests(workspace):
    found = grep(workspace, r"\btotal\b")
    assert found.text.startswith("shop/cart.py:9:    def total(self) -> float:\n")
    assert places(found)[1:] == [
        "shop/report.py:2",
        "shop/checkout.py:5",
        "README.md:1",
        "tests/test_cart.py:5",
    ]
    assert (found.kind, found.details) == ("search", {"matches": 5, "files": 5})
    assert places(grep(workspace, r"\btotal\b", ranked=False)) == sorted(places(found))


def test_the_statement_breaks_ties(workspace):
    workspace.statement = "The report is empty"
    assert places(grep(workspace, "def total"))[0] == "shop/report.py:2"


def test_a_noisy_file_cannot_crowd_out_the_others_and_the_rest_is_counted(workspace):
    workspace.sandbox.write("shop/noise.py", b"total()\n" * 500 + b"def total(): pass\n")
    *shown, note = grep(workspace, r"\btotal\b", max_matches=10).text.split("\n")
    assert len(shown) == 10
    assert "shop/noise.py:501:def total(): pass" in shown
    assert "tests/test_cart.py" in shown[-1]
    assert note.startswith("[496 more matches: shop/noise.py (496 in lines 5-500).")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"path": "tests/"}, ["tests/test_cart.py:5"]),
        ({"path": "./shop/report.py"}, ["shop/report.py:2"]),
        ({"glob": "*.md"}, ["README.md:1"]),
        ({"glob": "shop/c*.py"}, ["shop/cart.py:9", "shop/checkout.py:5"]),
        ({"glob": "*.{md,txt}"}, ["README.md:1"]),
        ({"pattern": "CLASS REPORT", "ignore_case": True}, ["shop/report.py:1"]),
        ({"pattern": r"(?:de|fr)\": 0\.\d{2}"}, ["shop/tax.py:1"]),
        ({"pattern": "🛒"}, ["shop/checkout.py:5"]),
        ({"pattern": "-> int"}, ["shop/report.py:2"]),
        ({"pattern": "'; touch x; '$(id)"}, ["No matches."]),
    ],
)
def test_arguments(workspace, arguments, expected):
    assert places(grep(workspace, **{"pattern": r"\btotal\b"} | arguments)) == expected


def test_ignored_files_are_searched_only_if_tracked_or_asked_for(workspace):
    sandbox = workspace.sandbox
    for path in ("new.py", "kept.log", "other.log", "build/out.py", f"{sandbox.tmpdir}/lib/outside.py"):
        sandbox.write(path, b"needle \xe9\r\n")
    sandbox.write("data.bin", b"needle\0")
    sandbox.run("git add -f kept.log", timeout=30)
    assert grep(workspace, "needle").text == "new.py:1:needle \ufffd\nkept.log:1:needle \ufffd"
    assert places(grep(workspace, "needle", "build")) == ["build/out.py:1"]
    assert places(grep(workspace, "needle", "other.log")) == ["other.log:1"]
    assert places(grep(workspace, "needle", f"{sandbox.tmpdir}/lib")) == [
        f"{sandbox.tmpdir}/lib/outside.py:1"
    ]


def test_a_long_line_is_cut_around_its_match(workspace):
    workspace.sandbox.write("a.js", ("é" * 5000 + "needle" + "y" * 5000).encode())
    text = grep(workspace, "needle").text
    assert "éneedley" in text
    assert len(text) < 250


def test_more_output_than_can_be_carried_is_called_a_lower_bound(workspace):
    workspace.sandbox.write("a.txt", (b"needle" + b"." * 1000 + b"\n") * 10_000)
    assert "[At least " in grep(workspace, "needle").text


def test_it_works_where_there_is_no_git(workspace):
    sandbox = workspace.sandbox
    run = sandbox.run
    run(f"mkdir {sandbox.tmpdir}/bin && ln -s $(type -P grep) {sandbox.tmpdir}/bin", timeout=30)
    sandbox.run = lambda command, **limits: run(f"PATH={sandbox.tmpdir}/bin\n{command}", **limits)
    assert places(grep(workspace, r"class \w+:", glob="*.py")) == ["shop/cart.py:4", "shop/report.py:1"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"pattern": "total("}, "parenthesis.*backslash"),
        ({"pattern": "a", "path": "absent"}, "no file or folder at .*absent"),
        ({"pattern": "a\nb"}, "within one line"),
        ({"pattern": "a", "path": "\0"}, "NUL"),
    ],
)
def test_mistakes_are_explained(workspace, arguments, message):
    with pytest.raises(ToolError, match=message):
        grep(workspace, **arguments)
