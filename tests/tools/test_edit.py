import pytest

from scaffoldbench.context.shell_parser import runs_tests
from scaffoldbench.tools.edit import create, str_replace, write_file
from scaffoldbench.tools.protocol import ToolError, Workspace
from scaffoldbench.tools.read import read_file
from scaffoldbench.tools.search_replace import SearchReplace
from scaffoldbench.tools.shell import bash
from tests.support.sandboxes import sandbox_with

FILES = {"bin/run.sh": "#!/bin/sh\n\techo one\n\techo two", "src/a.py": "x = 1\ny = 1\n\x0c\nz = aaa\n"}


@pytest.fixture
def workspace():
    with sandbox_with(FILES) as sandbox:
        yield Workspace(sandbox)


def test_each_format_keeps_mode_tabs_and_the_missing_final_newline(workspace):
    str_replace(workspace, "bin/run.sh", "one", "1")
    SearchReplace().run({"path": "bin/run.sh", "search": "\techo two\n", "replace": "\techo 2\n"}, workspace)
    write_file(workspace, "bin/run.sh", read_file(workspace, "bin/run.sh", line_numbers=False).text + "3\n")
    assert workspace.sandbox.read("bin/run.sh") == b"#!/bin/sh\n\techo 1\n\techo 23"
    assert bash(workspace, "bin/run.sh").text == "1\n23"


@pytest.mark.parametrize(
    ("path", "old", "advice"),
    [
        ("src/a.py", "= 1", r"lines 1, 2\).*`replace_all`"),
        ("src/a.py", "aa", "more than one place"),
        ("src/a.py", "  y = 1", "only in whitespace.*\n2\ty = 1"),
        ("src/a.py", "z = aab", "nearest.*\n4\tz = aaa"),
        ("src/a.py", "", "is empty"),
        ("a.py", "x", "Files of that name: src/a.py"),
        ("src", "x", "cannot be read"),
    ],
)
def test_a_failed_replacement_says_how_to_mend_it_and_changes_nothing(workspace, path, old, advice):
    with pytest.raises(ToolError, match=advice):
        str_replace(workspace, path, old, "new")
    assert workspace.sandbox.read("src/a.py").decode() == FILES["src/a.py"]


def test_replace_all_takes_the_new_text_literally(workspace):
    assert "in 2 places" in str_replace(workspace, "src/a.py", "1", r"\g<0>", replace_all=True).text
    assert workspace.sandbox.read("src/a.py").startswith(b"x = \\g<0>\ny = \\g<0>\n")


def test_create_makes_folders_and_overwrites_nothing(workspace):
    assert create(workspace, "new/$(it's).py", "a\r\n").path == "new/$(it's).py"
    with pytest.raises(ToolError, match="already exists"):
        create(workspace, "new/$(it's).py", "b")
    assert workspace.sandbox.read("new/$(it's).py") == b"a\r\n"


def test_creating_over_a_blank_file_does_not_double_its_line_ends(workspace):
    workspace.sandbox.write("blank.txt", b"\r\n")
    create(workspace, "blank.txt", "a\r\nb\n")
    assert workspace.sandbox.read("blank.txt") == b"a\r\nb\r\n"


def test_a_read_says_which_lines_it_shows(workspace):
    assert read_file(workspace, "src/a.py", 4).text == "4\tz = aaa\n[lines 4-4 of 4]"
    assert read_file(workspace, "src/a.py", max_bytes=17).text.startswith(
        "1\tx = 1\n2\ty = 1\n[lines 1-2 of 4. Lines 3-4 are omitted"
    )
    assert read_file(workspace, "src/a.py", max_bytes=3).text.startswith(
        "1\tx [the line is cut here, at 3 bytes."
    )
    with pytest.raises(ToolError, match="only 4 lines"):
        read_file(workspace, "src/a.py", 5)


def test_test_runs_are_told_from_other_commands():
    tests = [
        "cd x && PYTHONPATH=. timeout 60 python3 -m pytest -q | tail",
        "./tests/runtests.py admin",
        "python bin/test sympy/core",
        "python manage.py test",
        "npm run test",
        "cargo test --lib",
        "A='b c' pytest",
        "python -c 'print(1 << 3)'; pytest",
        "ls  # it's here\npytest -k 'a'",
        "cat > t.py <<EOF && pytest\nx = 1\nEOF",
        f"python -c '{'x = 1; ' * 1000}' && pytest",
    ]
    others = [
        "grep -rn pytest .",
        "pip show pytest",
        "cat tests/test_a.py",
        "test -e x",
        "echo 'a; pytest'",
        "grep '(' test_a.py",
        "rm a.py \\\n  test_a.py",
        "python -c 'print(1) # tests/test_a.py'",
        "cat > t.sh <<'EOF'\npytest\nEOF",
    ]
    assert [command for command in tests + others if runs_tests(command)] == tests
