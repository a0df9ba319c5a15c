"""A mined task's statement: from its commit's messages, its changelog and its issues."""

import json
import threading
from datetime import date
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from scaffoldbench.authoring.git_history import Commit, Repository
from scaffoldbench.authoring.mine.candidate import candidate_from
from scaffoldbench.authoring.mine.issues import open_issues
from scaffoldbench.authoring.mine.log import read_mining_log
from scaffoldbench.authoring.mine.messages import from_messages
from scaffoldbench.authoring.mine.statement import flags, from_commit, from_issues, with_report
from scaffoldbench.errors import InfraError, InputError
from scaffoldbench.task.folder import load_suite
from tests.support.cli import scaffoldbench
from tests.support.history import History
from tests.support.projects import FIX, Project

TOKEN = "ghp_only4this0test"
ISSUES = [
    {
        "number": 1,
        "title": "It says helo",
        "body": "<!-- Be brief. -->\r\nI ran greet.sh, and it is misspelt.",
    },
    {"number": 2, "title": "Another thing", "body": None},
    {"number": 7, "title": "Spell it", "body": "Adds an l. Fixes #1, see #2.", "pull_request": {"url": ""}},
]


def commit(message, *merged):
    return Commit("c", ("p",), date.min, message, merged)


@pytest.mark.parametrize(
    ("message", "statement"),
    [
        (
            "Round totals (#12)\n\n* fix: round totals\n\n* fix math\n\n"
            "* [pre-commit.ci] auto fixes from pre-commit.com hooks\n\nfor more information, see the site\n\n"
            "* Update src/shop/cart.py\n\nCo-authored-by: test <test@localhost>\n\n* fixup! Round totals\n\n"
            "* Apply suggestions from code review\n\n* chore: name the rounded total better\n\n"
            "* Keep negative totals\n\n---------\n\nSigned-off-by: test <test@localhost>",
            "Round totals\n\nKeep negative totals",
        ),
        ("Round totals (#12)\n\nRound totals.\n\nCloses #3 and #4", "Round totals"),
        ("Round totals\n\n* Round all totals\n\nHalves go up.", "Round all totals\n\nHalves go up."),
        ("Round totals [skip ci]\n\n* up\n* to cents", "Round totals\n\n* up\n* to cents"),
        (
            'Round totals (#12)\n\n* up\n* to cents\n\n* fix math\n\n* Revert "fix math"\n\nUndone.',
            "Round totals\n\n* up\n* to cents",
        ),
        ("[shop.cart] Round totals", "[shop.cart] Round totals"),
    ],
    ids=["squashed", "a subject twice", "a longer subject", "a list", "a squashed list", "a component"],
)
def test_noise_is_removed_from_a_message(message, statement):
    assert from_messages(commit(message), "return round(totals) if math else 0") == statement


def test_the_commits_of_a_bot_are_not_part_of_a_merge(tmp_path):
    history = History(tmp_path)
    history.commit("Start", {})
    history.git("switch", "--create", "topic")
    message = "Bring the formatting of all the files up to date"
    history.git("commit", "--allow-empty", "--author", "tidy[bot] <test@localhost>", "--message", message)
    history.commit(FIX, {})
    history.git("switch", "main")
    history.merge("topic", "Merge branch 'topic'")
    assert from_messages(next(Repository(tmp_path).history("HEAD", None))) == FIX


def candidate_with(tmp_path, files):
    fix = {"cart.py": "x = 2\n", "tests/test_cart.py": "y\n", **files}
    repository = Repository(Project({"cart.py": "x = 1\n"}, fix).history(tmp_path).path)
    return candidate_from(next(repository.history("HEAD", None)), repository, max_lines=20)


@pytest.mark.parametrize(
    ("entry", "added"),
    [
        ("2.0\n---\n\n- An empty cart totals 0.\n", "\n\nFrom the changelog:\n\n- An empty cart totals 0."),
        ("- The loop in cart.py starts at 0.\n", ""),
        ("".join(f"- Change number {number} of this release.\n" for number in range(20)), ""),
    ],
    ids=["an entry", "a leak", "a release"],
)
def test_a_changelog_entry_is_part_of_the_statement(tmp_path, entry, added):
    assert from_commit(candidate_with(tmp_path, {"CHANGES.rst": entry})) == FIX + added


def test_an_issue_may_name_a_file_and_replaces_a_message_that_does(tmp_path):
    candidate, report = candidate_with(tmp_path, {}), "A total is wrong, and the traceback ends in cart.py."
    assert with_report(report, "Start at 0 in cart.py", candidate) == report
    assert not flags(with_report(report, FIX, candidate), candidate, report)


@pytest.mark.parametrize(
    ("message", "numbers"),
    [
        ("Spell it (#7)", [1]),
        ("Spell it\n\nResolves: https://example.test/owner/shop/issues/2", [2]),
        ("GH-2: spell it", [2]),
        ("Spell it\n\nUnlike #2. Fixes other/project#1. Fixes #99.", []),
    ],
)
@pytest.mark.parametrize("form", ["array", "lines"])
def test_which_issues_a_commit_resolves(tmp_path, form, message, numbers):
    text = json.dumps(ISSUES, indent=2) if form == "array" else "\r\n".join(map(json.dumps, ISSUES))
    (tmp_path / "issues").write_text(text, encoding="utf-16")
    found = open_issues(str(tmp_path / "issues"), "shop").resolved_by(commit(message))
    assert [issue.number for issue in found] == numbers


def test_an_issue_loses_its_form_and_keeps_its_requirements(tmp_path):
    body = "- [x] I searched for it\n\nTotals must:\n- [ ] round \ud83d"
    (tmp_path / "issues").write_text(json.dumps({"number": 1, "title": "Totals", "body": body}))
    text = from_issues(open_issues(str(tmp_path / "issues"), "shop").resolved_by(commit("Fixes #1")))
    assert text.encode().startswith(b"Totals\n\nTotals must:\n- [ ] round ")


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ('[{"number": 1, "title": "x"}]', "item 1: an issue needs a `number`, a `title` and a `body`"),
        ('{"number": 1, "title": "x", "body": ""}\n3', "line 2: an issue needs"),
        ("[", "line 1, column 2: not valid JSON"),
        ("", "it holds no issue"),
    ],
)
def test_a_bad_file_of_issues_is_refused(tmp_path, text, error):
    (tmp_path / "issues").write_text(text)
    with pytest.raises(InputError, match=error):
        open_issues(str(tmp_path / "issues"), "shop")


class GitHub(BaseHTTPRequestHandler):
    """A private repository, `owner/shop`. The server's `failures` are the statuses of its next replies."""

    def do_GET(self):
        pages = {"/repos/owner/shop": {}} | {f"/repos/owner/shop/issues/{i['number']}": i for i in ISSUES}
        given = self.headers["Authorization"]
        status = 404 if not given or self.path not in pages else 200 if given == f"Bearer {TOKEN}" else 401
        status = self.server.failures.pop(0) if self.server.failures else status
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(pages[self.path] if status == 200 else {"message": given}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def github(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), GitHub) as server:
        server.failures = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("GITHUB_API_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
        monkeypatch.delenv("GH_TOKEN", raising=False)
        yield server
        server.shutdown()


def test_a_statement_from_github_and_no_trace_of_the_token(tmp_path, github):
    history, out, runner = History(tmp_path / "greeter"), tmp_path / "out", tmp_path / "runner.toml"
    history.commit("Start", {"greet.sh": "echo helo\n"})
    history.commit("Spell hello (#7)", {"greet.sh": "echo hello\n", "tests/a.sh": "sh greet.sh | grep ll\n"})
    runner.write_text('[sandbox]\nkind = "local"\nallow_unisolated = true\n')
    options = ("--test-command", "sh {files}", "--runner", runner, "--repeats", 2)
    github.failures = [502]
    done = scaffoldbench(
        "tasks", "mine", history.path, "--out", out, "--issues", "github:owner/shop", *options
    )
    (task,), entry = load_suite(out), next(entry for entry in read_mining_log(out) if entry.task)
    report = "It says helo\n\nI ran greet.sh, and it is misspelt."
    assert task.statement == f"{report}\n\n## The change to make\n\nSpell hello"
    assert (entry.issues, entry.flags) == ((1,), ())
    stored = [path.read_text() for path in out.rglob("*") if path.is_file()]
    assert not any(TOKEN in text for text in (done.stdout, done.stderr, *stored))


@pytest.mark.parametrize(
    ("spec", "token", "error"),
    [
        ("github:owner/shop", "", "has no repository owner/shop.*set GITHUB_TOKEN"),
        ("github:owner/shop", "ghp_expired", "HTTP 401.*GITHUB_TOKEN"),
        ("github:owner/shop", "ghp_two\nlines", "GITHUB_TOKEN holds a character"),
        ("github:shop", TOKEN, "write it as github:OWNER/NAME"),
    ],
)
def test_what_github_refuses_is_said_without_the_token(github, monkeypatch, spec, token, error):
    monkeypatch.setenv("GITHUB_TOKEN", token)
    with pytest.raises(InputError, match=error) as refused:
        open_issues(spec, "shop")
    assert "ghp_" not in str(refused.value)


def test_a_rate_limit_is_not_taken_for_a_commit_without_an_issue(github):
    issues = open_issues("github:owner/shop", "shop")
    github.failures = [403]
    with pytest.raises(InfraError, match=r"rate limit.*The same command resumes"):
        issues.resolved_by(commit("Fixes #1"))
    assert issues.resolved_by(commit("Fixes #1"))
