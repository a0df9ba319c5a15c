import http.client
import json
import subprocess
import sys
from urllib.parse import urlencode, urlsplit

import pytest
from playwright.sync_api import expect

from scaffoldbench.analysis.nightly_history import add_to_history, history_file
from scaffoldbench.record.annotations import annotations_of
from scaffoldbench.report.pages.charts import pareto_frontier
from scaffoldbench.report.pages.overview import overview
from scaffoldbench.report.pages.render import link_id
from scaffoldbench.report.run_report import RunReport
from tests.support.browser import MARKUP, is_inert
from tests.support.cli import scaffoldbench
from tests.support.runs import make_run
from tests.support.standin import Say, StandIn
from tests.support.toy import FIX, ToyProject

MASK = "mask:keep=1:batch=1"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Markup in the model's words, a command's output, the patch and the tests' log."""
    project = ToyProject(
        tmp_path_factory.mktemp("pages"), tasks=1, test_command="cat markup.sh; bash hidden.sh"
    )
    steps = [
        Say(
            MARKUP,
            [("bash", {"command": f"echo '{MARKUP}' | tee markup.sh; seq 1000 1300"})],
            thinking=MARKUP,
        ),
        Say(calls=[FIX]),
        Say("Done."),
    ]
    with StandIn(lambda seen: steps[seen.turn]) as project.server:
        project.run("--compaction", f"none,{MASK}", "-k", 2)
    return project


@pytest.fixture(scope="module")
def url(project):
    command = [sys.executable, "-m", "scaffoldbench", "view", project.root, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as viewer:
        yield viewer.stdout.readline().strip()
        viewer.kill()


def test_a_reader_clicks_from_the_overview_down_to_one_step(project, url, page):
    page.goto(url)
    page.get_by_role("link", name="out").click()
    expect(page.locator(".arms")).to_contain_text("2 of 2")
    assert page.locator("figure").count() == 4  # by k, by cost, and each arm's context
    page.locator(".grid td:nth-child(3) a").first.click()
    for place in (".step", ".diff", "details:has(> summary:text('Test output'))"):
        assert MARKUP in "".join(page.locator(place).all_text_contents())
    assert is_inert(page)

    page.get_by_role("link", name="agent request").last.click()
    expect(page.locator("h1")).to_contain_text("Step 3")
    assert "1300" in page.locator("#removed").text_content()
    shown = page.locator("#request").text_content()
    received = [s.body["messages"] for s in project.server.served if len(s.body["messages"]) == 5]
    masked = next(messages for messages in received if "1299" not in json.dumps(messages))
    assert masked[2]["content"][0]["content"] in shown
    assert "1299" not in shown
    assert is_inert(page)
    assert all(address.startswith(url) for address in page.fetched)


def test_a_note_is_kept_as_text_and_two_trials_are_shown_side_by_side(project, url, page):
    page.goto(f"{url}out/")
    page.locator(".grid a").first.click()
    page.get_by_label("Label").fill('"><b>flaky')
    page.get_by_label("Note").fill(MARKUP)
    page.get_by_role("button", name="Save").click()
    page.get_by_role("link", name=f"bash+{MASK} #1").click()
    expect(page.locator(".halves > .step")).to_have_count(8)
    page.get_by_role("link", name="out", exact=True).click()
    expect(page.locator("td.prose")).to_have_text(MARKUP)
    assert is_inert(page)
    assert [(note.label, note.note) for note in annotations_of(project.stored()).values()] == [
        ('"><b>flaky', MARKUP)
    ]


def test_the_page_is_self_contained_with_its_trend_and_markup_in_names_stays_text(tmp_path, page):
    tasks = [{"id": MARKUP}, {"id": "plain"}]
    for night, (outcomes, status) in enumerate([("11 11", "passed"), ("10 E0", "regressed")]):
        arms = {MARKUP: outcomes, "other": "11 01"}
        run = make_run(
            tmp_path / str(night), arms, name=MARKUP, tasks=tasks, trial=lambda *_: {"cost_usd": 0.5}
        )
        add_to_history(history_file(MARKUP, tmp_path), run, status)
    scaffoldbench("report", run.path, "--html", tmp_path / "page.html")
    page.goto((tmp_path / "page.html").as_uri())
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator(".grid td").first).to_have_text(MARKUP)
    counts = [page.locator(f".grid .{name}").count() for name in ("resolved", "failed", "infra-error")]
    assert counts == [4, 3, 1]
    assert page.locator("polygon.regressed").count() == 2  # in the charts of pass@1 and of cost
    assert is_inert(page)
    assert page.fetched == [(tmp_path / "page.html").as_uri()]


@pytest.mark.parametrize("arms", [{"a": "-"}, {"a": "E", "b": "U"}, {"a": "1"}, {"a": "1- --", "b": "-- 00"}])
def test_a_run_with_little_in_it_still_has_a_page(tmp_path, arms):
    assert b"<h2>Tasks</h2>" in overview(RunReport.of(make_run(tmp_path / "run", arms)), linked=False)


def test_the_pareto_frontier_has_the_arms_that_beat_every_cheaper_one():
    assert pareto_frontier([(3, 0.7), (1, 0.5), (2, 0.5), (1, 0.4), (4, 0.6)]) == [(1, 0.5), (3, 0.7)]


def test_the_viewer_refuses_unknown_pages_other_hosts_and_wrong_tokens(project, url):
    def status(method, path, body=None, **headers):
        connection = http.client.HTTPConnection(urlsplit(url).netloc)
        connection.request(method, path, body, headers)
        return connection.getresponse().status

    trial = link_id(project.stored().trials[0])
    assert status("GET", f"/out/request?id={trial}&call=1") == 200
    assert status("GET", f"/out/request?id={trial}&call=99") == 404
    assert status("GET", "/out/trial?id=nope") == 404
    assert status("GET", "/../out/") == 404
    assert status("GET", "/out/", Host="elsewhere.example") == 403
    assert status("POST", "/out/annotate", urlencode({"id": trial, "label": "x", "token": "guess"})) == 403
