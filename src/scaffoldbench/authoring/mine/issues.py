"""Finds the issues that a commit resolves, in a file or on GitHub."""

import os
import re
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from scaffoldbench.authoring.git_history import Commit
from scaffoldbench.errors import InfraError, InputError
from scaffoldbench.files import expand_home, parse_json, read_json_lines, read_text
from scaffoldbench.formatting import encodable
from scaffoldbench.redaction import redact

MAX_ISSUES = 3
_MAX_LOOKUPS = 10
_MAX_BODY_CHARACTERS = 1 << 16
_ATTEMPTS = 3
_TIMEOUT_SECONDS = 30
_TOKEN_VARIABLES = ("GITHUB_TOKEN", "GH_TOKEN")
_REFERENCE = re.compile(
    r"""(?P<closes>\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):?\s+(?:issue\s+)?)?
        (?: (?<![\w/&])(?:\#|gh-) | (?<![\w/.-])(?P<named>[\w.-]+/[\w.-]+)\#
          | https?://[^/\s]+/(?P<linked>[\w.-]+/[\w.-]+)/(?:-/)?(?:issues|pull)/ )
        (?P<number>\d{1,9})\b""",
    re.VERBOSE | re.IGNORECASE,
)
_EXPORT = "Save what this prints: gh issue list --state all --limit 10000 --json number,title,body"


class Issue(NamedTuple):
    """An issue or a pull request."""

    number: int
    title: str
    body: str
    is_pull_request: bool


class Issues:
    """A project's issues, by number."""

    def __init__(self, find: Callable[[int], Issue | None], project: str) -> None:
        self._find = cache(find)
        self._project = project.lower()

    def resolved_by(self, commit: Commit) -> list[Issue]:
        """The issues that the commit or its pull request closes or, if there is none, that its subject names.

        A pull request's own text is never used, since it describes the fix.
        """
        messages = "\n".join(each.message for each in (commit, *commit.merged))
        titled = self._named(commit.subject, closing=False)
        requests = [each.body for each in titled if each.is_pull_request]
        closed = self._named("\n".join([messages, *requests]), closing=True)
        issues = [[each for each in found if not each.is_pull_request] for found in (closed, titled)]
        return (issues[0] or issues[1])[:MAX_ISSUES]

    def _named(self, text: str, *, closing: bool) -> list[Issue]:
        numbers = dict.fromkeys(
            int(found["number"])
            for found in _REFERENCE.finditer(re.sub(r"(?s)<!--.{0,5000}?-->", "", text))
            if (found["closes"] or not closing) and self._is_ours(found["named"] or found["linked"])
        )
        return list(filter(None, map(self._find, list(numbers)[:_MAX_LOOKUPS])))

    def _is_ours(self, project: str | None) -> bool:
        return not project or self._project in (project.lower(), project.lower().partition("/")[2])


def open_issues(spec: str, repository_name: str) -> Issues:
    """The issues that `--issues` names: `github:OWNER/NAME`, or a file."""
    if not spec.startswith("github:"):
        return Issues(_read_file(Path(expand_home(spec))).get, repository_name)
    project = spec.removeprefix("github:")
    if not re.fullmatch(r"[\w-]+/(?!\.+$)[\w.-]+", project, re.ASCII):
        raise InputError(f"--issues `{redact(spec)}`: write it as github:OWNER/NAME.")
    github = _GitHub(project)
    if github.get("") is None:
        raise InputError(
            f"GitHub has no repository {project}. Check the name, or set GITHUB_TOKEN if it is private."
        )
    return Issues(github.issue, project)


def _read_file(path: Path) -> dict[int, Issue]:
    text = read_text(path)
    if text.lstrip().startswith("[") or re.match(r"\s*\{\s*\n", text):
        parsed = parse_json(text, path)
        rows = [
            (f"item {n}", row) for n, row in enumerate(parsed if isinstance(parsed, list) else [parsed], 1)
        ]
    else:
        rows = [(f"line {number}", row) for number, row in read_json_lines(path)]
    issues = {}
    for place, row in rows:
        if not (issue := _issue(row)):
            raise InputError(f"{path}, {place}: an issue needs a `number`, a `title` and a `body`. {_EXPORT}")
        issues[issue.number] = issue
    if not issues:
        raise InputError(f"{path}: it holds no issue. {_EXPORT}")
    return issues


def _issue(row: Any) -> Issue | None:
    """An issue as GitHub's API, `gh` or GitLab's API gives it."""
    if not isinstance(row, dict) or row.keys().isdisjoint({"body", "description"}):
        return None
    number, title = str(row.get("number", row.get("iid"))), row.get("title")
    body = row.get("body") or row.get("description") or ""
    if not (re.fullmatch(r"[0-9]{1,9}", number) and isinstance(title, str) and isinstance(body, str)):
        return None
    is_pull_request = bool(row.get("pull_request") or re.search(r"/pulls?/\d+$", str(row.get("url"))))
    return Issue(int(number), encodable(title), encodable(body[:_MAX_BODY_CHARACTERS]), is_pull_request)


class _GitHub:
    """Reads one repository through the REST API. The token goes only into the header of a request."""

    def __init__(self, project: str) -> None:
        api = os.environ.get("GITHUB_API_URL") or "https://api.github.com"
        self._address = f"{api.rstrip('/')}/repos/{project}"
        self._headers = {"Accept": "application/vnd.github+json"}
        self._variable = next((name for name in _TOKEN_VARIABLES if os.environ.get(name, "").strip()), "")
        if self._variable:
            token = os.environ[self._variable].strip()
            if not re.fullmatch(r"[!-~]+", token):
                raise InputError(f"{self._variable} holds a character that no token has. Set it again.")
            self._headers["Authorization"] = f"Bearer {token}"

    def issue(self, number: int) -> Issue | None:
        return _issue(self.get(f"/issues/{number}"))

    def get(self, path: str) -> Any:
        """`None` if there is no such thing. A task is never remade, so any other failure stops the mining."""
        import httpx2

        address, problem = self._address + path, ""
        for attempt in range(_ATTEMPTS):
            time.sleep(attempt / 2)
            try:
                reply = httpx2.get(
                    address, headers=self._headers, timeout=_TIMEOUT_SECONDS, follow_redirects=True
                )
            except (httpx2.HTTPError, httpx2.InvalidURL) as error:
                problem = type(error).__name__
                continue
            if reply.status_code in (404, 410):
                return None
            if reply.is_success:
                return parse_json(reply.text, redact(address))
            if reply.status_code == 401:
                variable = self._variable or _TOKEN_VARIABLES[0]
                raise InputError(
                    f"GitHub did not accept the request (HTTP 401). Set {variable} to a valid token."
                )
            problem = f"HTTP {reply.status_code}"
            if not reply.is_server_error:
                problem += ": a rate limit, or no permission to read issues"
                break
        advice = "" if self._variable else " With GITHUB_TOKEN set, the rate limit is higher."
        raise InfraError(f"{redact(address)} cannot be read ({problem}). The same command resumes.{advice}")
