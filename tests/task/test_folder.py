import codecs
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scaffoldbench.errors import InputError
from scaffoldbench.task.folder import load_suite, load_task, write_task, write_test_lists
from scaffoldbench.task.hidden_tests import CommandTests
from scaffoldbench.task.recipe import FolderSource, GitSource, Recipe
from scaffoldbench.task.task import Task

PATCH = b"diff --git a/a.txt b/a.txt\n--- a/a.txt\n+++ b/a.txt\n@@ -1 +1 @@\n-caf\xc3\xa9\n+tea\n"
CRLF_FILE_PATCH = b"diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1 +1 @@\n-one\r\n+two\r\n"
SOURCE = '[source]\npath = "repo"\n'
TESTS = '[tests]\ncommand = "true"\n'


def make(folder, toml=SOURCE + TESTS, gold=PATCH):
    (folder / "repo").mkdir(parents=True)
    (folder / "task.toml").write_text(toml)
    (folder / "problem_statement.md").write_text("It is broken.\n")
    (folder / "gold.patch").write_bytes(gold)
    return folder


def test_a_task_stored_in_format_1_opens_whole(tmp_path):
    folder = make(
        tmp_path / "slow-sort",
        f"""
        format_version = 1
        repo = "shop"
        category = "logic"
        difficulty = "easy"
        origin = "seeded"
        [source]
        git = "https://example.com/shop.git"
        commit = "{"a" * 40}"
        [environment]
        image = "shop:1"
        apt = ["git"]
        pip = ["six==1.16.0"]
        setup = ["make"]
        env = {{ MODE = "test" }}
        activate = ". /venv/bin/activate"
        workdir = "/shop"
        [tests]
        command = "pytest --junitxml={{report}}"
        timeout = 30
        fail_to_pass = ["t::a"]
        pass_to_pass = ["t::b"]
        """,
    )
    (folder / "test.patch").write_bytes(CRLF_FILE_PATCH)
    (folder / "seed.patch").write_bytes(PATCH)
    recipe = Recipe(
        source=GitSource(git="https://example.com/shop.git", commit="a" * 40),
        seed_patch=PATCH,
        image="shop:1",
        apt=("git",),
        pip=("six==1.16.0",),
        setup=("make",),
        env={"MODE": "test"},
        activate=". /venv/bin/activate",
        workdir="/shop",
    )
    tests = CommandTests("pytest --junitxml={report}", 30)
    labels = {"repo": "shop", "category": "logic", "difficulty": "easy", "origin": "seeded", "folder": folder}
    expected = Task(
        "slow-sort", "It is broken.", recipe, tests, PATCH, CRLF_FILE_PATCH, ("t::a",), ("t::b",), **labels
    )
    assert load_task(folder) == expected

    write_task(expected, tmp_path / "copy")
    assert load_task(tmp_path / "copy") == replace(expected, id="copy", folder=tmp_path / "copy")


@settings(max_examples=15)
@given(st.lists(st.text(min_size=1), min_size=1, max_size=4), st.text().filter(str.strip))
def test_any_test_id_and_command_survive_writing(tmp_path_factory, ids, command):
    folder = tmp_path_factory.mktemp("task")
    task = Task("t", "Broken.", Recipe(image="a"), CommandTests(command), PATCH, fail_to_pass=tuple(ids))
    write_task(task, folder)
    assert load_task(folder).hash == task.hash


def test_a_suite_gives_defaults_and_its_paths_start_from_its_own_folder(tmp_path):
    shared = '[source]\npath = "code"\n[environment]\npip = ["a"]\nenv = { A = "1", B = "1" }\n'
    (tmp_path / "suite.toml").write_text(shared + TESTS)
    task = load_task(make(tmp_path / "one", '[environment]\npip = ["b"]\nenv = { B = "2" }\n'))
    assert task.recipe == Recipe(
        source=FolderSource(path=tmp_path / "code"), pip=("b",), env={"A": "1", "B": "2"}
    )


def test_a_source_of_another_kind_replaces_the_suites(tmp_path):
    (tmp_path / "suite.toml").write_text('[source]\ngit = "../shop"\n' + TESTS)
    by_commit = load_task(make(tmp_path / "one", f'[source]\ncommit = "{"b" * 40}"\n'))
    assert by_commit.recipe.source == GitSource(git=str(tmp_path.parent / "shop"), commit="b" * 40)
    assert load_task(make(tmp_path / "two", SOURCE)).recipe.source == FolderSource(path=tmp_path / "two/repo")


def test_a_dockerfile_replaces_the_suites_image(tmp_path):
    (tmp_path / "suite.toml").write_text('[environment]\nimage = "ours"\n' + TESTS)
    recipe = load_task(make(tmp_path / "one", '[environment]\ndockerfile = "Dockerfile"\n')).recipe
    assert recipe == Recipe(dockerfile=tmp_path / "one/Dockerfile")


def test_suites_include_each_other_without_doubling_or_looping(tmp_path):
    for suite, other in ("ab", "ba"):
        make(tmp_path / suite / f"{suite}1")
        (tmp_path / suite / "suite.toml").write_text(f'include = ["../{other}", "../{other}/{other}1"]')
    assert [task.id for task in load_suite(tmp_path / "b")] == ["a1", "b1"]
    make(tmp_path / "a" / "b1")
    with pytest.raises(InputError, match="both called `b1`"):
        load_suite(tmp_path / "b")


def test_a_tasks_hash_does_not_depend_on_where_it_lies(tmp_path):
    assert load_task(make(tmp_path / "a")).hash == load_task(make(tmp_path / "b")).hash


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + PATCH,
        PATCH.replace(b"\n", b"\r\n"),
        PATCH.decode().replace("\n", "\r\n").encode("utf-16"),
        PATCH.rstrip(b"\n"),
    ],
    ids=["bom", "crlf", "powershell", "no-final-newline"],
)
def test_a_patch_reads_as_git_wrote_it(tmp_path, saved):
    assert load_task(make(tmp_path, gold=saved)).gold_patch == PATCH


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        (SOURCE + TESTS + "timout = 5", "unknown key `tests.timout`. Did you mean `timeout`?"),
        (SOURCE, "`tests.command` is missing"),
        (TESTS, "`[source]` is missing"),
        ('[source]\ngit = "."\n' + TESTS, "or `git` and `commit`"),
        ('[source]\ngit = "."\ncommit = "main"\n' + TESTS, "whole commit id"),
        ('[environment]\nimage = "a"\ndockerfile = "b"\n' + TESTS, "Keep one"),
        (SOURCE + '[tests]\ncommand = "x {report}"', "scaffoldbench tasks check"),
        ("format_version = 2\nlater = true", "Upgrade"),
        ('include = ["x"]\n' + SOURCE + TESTS, "unknown key `include`"),
        ("[tests", "not valid TOML"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_its_fix(tmp_path, toml, message):
    with pytest.raises(InputError) as caught:
        load_task(make(tmp_path, toml))
    assert str(tmp_path / "task.toml") in str(caught.value)
    assert message in str(caught.value)


def test_a_mistake_in_the_suite_is_not_blamed_on_the_task(tmp_path):
    (tmp_path / "suite.toml").write_text("[environment]\npipp = []")
    with pytest.raises(InputError, match=r"suite\.toml: unknown key `environment\.pipp`"):
        load_task(make(tmp_path / "one"))


def test_a_task_without_its_settings_is_not_passed_over(tmp_path):
    make(tmp_path / "one")
    (make(tmp_path / "two") / "task.toml").unlink()
    with pytest.raises(InputError, match="two: has a statement but no"):
        load_suite(tmp_path)


@pytest.mark.parametrize(
    "tests",
    [
        '[tests]  # why\ncommand = "x {report}"\n# lists\nfail_to_pass = []  # filled\n',
        '[tests]  # why\ncommand = "x {report}"',
        'tests.command = "x {report}"  # why\n',
        'tests = { command = "x {report}" }  # why\n',
    ],
    ids=["placeholders", "no-lists", "dotted", "inline"],
)
def test_filling_in_the_lists_keeps_the_users_comments(tmp_path, tests):
    before = f'# Mine.\nsource.path = "repo"  # here\n{tests}'
    write_test_lists(make(tmp_path, before), ['t::a["x"]'], ["t::b", "t::c"])
    task = load_task(tmp_path)
    assert (task.fail_to_pass, task.pass_to_pass) == (('t::a["x"]',), ("t::b", "t::c"))
    after = (tmp_path / "task.toml").read_text()
    assert all(line.partition("#")[2] in after for line in before.splitlines())
