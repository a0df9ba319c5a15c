"""What mining makes of commits, manifests and messages, with nothing run."""

from datetime import date

import pytest

from scaffoldbench.authoring.ecosystems.base import Undetected
from scaffoldbench.authoring.ecosystems.python import pytest_modules
from scaffoldbench.authoring.ecosystems.python_pins import Resolver
from scaffoldbench.authoring.ecosystems.python_project import read_project
from scaffoldbench.authoring.git_history import Repository, Tree
from scaffoldbench.authoring.mine.candidate import candidate_from
from scaffoldbench.authoring.mine.log import Dropped
from scaffoldbench.authoring.mine.messages import from_messages
from scaffoldbench.authoring.mine.statement import flags
from tests.support.history import History


def newest(history):
    repository = Repository(history.path)
    return candidate_from(next(repository.history("HEAD", None)), repository, max_lines=20)


def project_of(tmp_path, files):
    commit = History(tmp_path).commit("Start", files)
    return read_project(Tree(Repository(tmp_path), commit))


def test_a_merged_branch_is_one_change_and_a_long_lived_branch_is_many(tmp_path):
    history = History(tmp_path)
    history.commit("Start", {})
    history.git("switch", "--create", "backports")
    history.commit("Direct fix", {"a": "1"})
    history.git("switch", "--create", "topic")
    history.commit("Half", {"b": "1"})
    history.commit("Other half\n\nWith a reason.\n\nSigned-off-by: test <test@localhost>", {"c": "1"})
    history.git("switch", "backports")
    history.merge("topic", "Merge pull request #3 from fork/topic\n\nOther half (#3)")
    history.git("switch", "main")
    history.day = "2025-08-01"
    history.merge("backports", "Take the backports")

    repository = Repository(tmp_path)
    batch, merge, *rest = repository.history("HEAD", None)
    assert (batch.is_batch, merge.is_batch) == (True, False)
    assert [commit.subject for commit in rest] == ["Direct fix", "Start"]
    assert from_messages(merge) == "Other half\n\nWith a reason."
    assert [commit.id for commit in repository.history("HEAD", date(2025, 8, 1))] == [batch.id]


@pytest.mark.parametrize(
    ("files", "outcome"),
    [
        ({"a.py": "x = 2\n"}, "no_tests"),
        (
            {"tests/test_a.py": "y", "CHANGES.rst": "y", "requirements/dev.in": "y", "tox.ini": "y"},
            "no_source",
        ),
        ({"tests/test_a.py": "y", "a.py": "x = 2\n" * 30}, "too_large"),
    ],
)
def test_why_a_commit_is_not_worth_a_run(tmp_path, files, outcome):
    history = History(tmp_path)
    history.commit("Start", {"a.py": "x = 1\n"})
    history.commit("Change", files)
    with pytest.raises(Dropped) as dropped:
        newest(history)
    assert dropped.value.outcome == outcome


def test_a_change_to_test_data_alone_runs_the_nearest_modules(tmp_path):
    history = History(tmp_path)
    history.commit("Start", {"a.py": "1", "tests/test_far.py": "", "tests/café/test_near.py": ""})
    history.commit("Change", {"a.py": "2", "tests/café/data/case.json": "{}"})
    assert pytest_modules(newest(history).change) == ["tests/café/test_near.py"]


@pytest.mark.parametrize(
    ("files", "needs"),
    [
        (
            {
                "pyproject.toml": '[project]\nname = "my.lib"\ndependencies = ["a>=1", "x @ git+https://x.test"]\n'
                'optional-dependencies = { fast = ["b"], dev = ["linter"], docs = ["sphinx"] }\n'
                '[dependency-groups]\nbase = ["c"]\ntest = ["my-lib[fast]", { include-group = "base" }]\n'
                '[build-system]\nrequires = ["hatchling"]\n'
            },
            "a>=1 b c editables hatchling",
        ),
        (
            {
                "setup.py": "raise SystemExit\nBASE = ['a']\n"
                "setup(name='lib', install_requires=BASE + ['b'], extras_require={'dev': ['c', read()]})"
            },
            "a b c setuptools wheel",
        ),
        (
            {
                "setup.cfg": "[options]\ninstall_requires =\n  a  # why\n  b\n",
                "tox.ini": "[testenv]\ndeps =\n  c\n  py27: old\n  -rmissing.txt\n",
            },
            "a b c setuptools wheel",
        ),
        (
            {
                "requirements.txt": "a==1 \\\r\n  --hash=sha256:00\r\n-e .\r\n".encode("utf-16"),
                "requirements/test.txt": "\ufeff-r shared.txt\n--index-url https://x.test\nb\n",
                "requirements/shared.txt": "-r test.txt\nc",
            },
            "a==1 b c",
        ),
        (
            {
                "pyproject.toml": '[tool.poetry.dependencies]\npython = "^3.9"\na = "^0.2.1"\nb = "1.5"\n'
                '[tool.poetry.group.test.dependencies]\nc = { version = "~1.2", extras = ["x"] }\nd = "*"\n'
            },
            "a==0.2.*,>=0.2.1 b==1.5 c[x]==1.2.*,>=1.2 d",
        ),
    ],
    ids=["pyproject", "setup.py", "setup.cfg", "requirements", "poetry"],
)
def test_what_a_project_needs(tmp_path, files, needs):
    assert set(project_of(tmp_path, files).requirements()) == {*needs.split(), "pytest"}


@pytest.mark.parametrize(
    "text", ["[project", "project = 3", "[dependency-groups]\na = [{include-group = 'a'}]"]
)
def test_a_broken_manifest_drops_its_commit(tmp_path, text):
    with pytest.raises(Undetected, match=r"pyproject\.toml cannot be read"):
        project_of(tmp_path, {"pyproject.toml": text})


def test_pins_are_of_the_half_year_or_else_of_the_day():
    resolver, day = Resolver((3, 11), "x86_64"), date(2024, 12, 10)  # six 1.17 came out on the 4th
    assert resolver.pin(("six",), day).requirements == ("six==1.16.0",)
    assert resolver.pin(("six>1.16",), day).requirements == ("six==1.17.0",)
    assert resolver.pin(("flit_core<4",), date(2025, 3, 1)).requirements == ("flit-core==3.12.0",)
    assert "those of today" in resolver.pin(("six==1.17.0",), date(2024, 1, 1)).note
    hopeless = resolver.pin(("six>2", "six<1"), day)
    assert hopeless.requirements == ("six>2", "six<1")
    assert "not pinned" in hopeless.note


@pytest.mark.parametrize(
    ("statement", "flag"),
    [
        ("A total should leave out free items when `skip_free` is given to it.", ""),
        ("Add skip_free", "only 2 words"),
        ("With skip_free, do `items = list(filter(None, items))` before the sum.", "it quotes"),
        ("There should be a skip_free option, which belongs in cart.py of course.", "names cart.py"),
        ("There should be a skip_free option, which _summed has to look at.", "the private _summed"),
    ],
)
def test_flags(tmp_path, statement, flag):
    history = History(tmp_path)
    history.commit("Start", {"cart.py": "def _summed(items):\n    return sum(items)\n\ntotal = _summed\n"})
    fix = "def _summed(items, skip_free):\n    items = list(filter(None, items))\n    return sum(items)\n"
    test = "assert total([0], skip_free=True) == 0\n"
    history.commit("Change", {"cart.py": f"{fix}\ntotal = _summed\n", "tests/test_cart.py": test})
    assert [flag in found for found in flags(statement, newest(history))] == [True] * bool(flag)
