import pytest
from hypothesis import given
from hypothesis import strategies as st

from scaffoldbench.task.patches import changed_paths, split_patch

HUNK = b"@@ -1 +1 @@\n-a\n+b\n"


@pytest.mark.parametrize(
    ("patch", "paths"),
    [
        (b"diff --git a/x b/y b/x b/y\nold mode 100644\nnew mode 100755\n", ["x b/y"]),
        (b'diff --git "a/caf\\303\\251\\n" "b/caf\\303\\251\\n"\nnew file mode 100644\n', ["café\n"]),
        (b"diff --git a/old name b/new\nrename from old name\nrename to new\n", ["new", "old name"]),
        (
            b"--- a/x.py\t2024-01-01 00:00:00\n+++ b/x.py\n" + HUNK + b"--- a/y\n+++ b/y\n" + HUNK,
            ["x.py", "y"],
        ),
        (b"--- /dev/null\r\n+++ b/./sub//conftest.py\r\n@@ -0,0 +1 @@\r\n+a\r\n", ["sub/conftest.py"]),
        (b"--- a/q.sql\n+++ b/q.sql\n@@ -1 +1 @@\n--- a/comment\n+++ b/counter\n", ["q.sql"]),
        (b"I changed the file.\n", []),
    ],
)
def test_the_paths_of_a_patch(patch, paths):
    assert changed_paths(patch) == paths


def test_a_plain_diff_after_a_git_one_is_a_change_of_its_own():
    first = b"diff --git a/x b/x\n--- a/x\n+++ b/x\n" + HUNK + b"\\ No newline at end of file\n"
    second = b"--- /dev/null\n+++ b/conftest.py\n@@ -0,0 +1 @@\n+a\n"
    changes = split_patch(first + second)
    assert [(bytes(change), change.is_new) for change in changes] == [(first, False), (second, True)]


FRAGMENTS = [
    b"diff --git a/x b/x",
    b"--- ",
    b"+++ ",
    b'"',
    b"\\",
    b"@@ -1,2 +1 @@",
    b"\n",
    b"\r",
    b"\xff",
    b"-",
]


@given(st.lists(st.sampled_from(FRAGMENTS)).map(b"".join))
def test_splitting_loses_no_byte(patch):
    assert b"".join(map(bytes, split_patch(patch))) == patch
