"""The viewer's pages in a browser, with long names and markup in every text."""

import threading
from urllib.parse import quote, urlencode

import pytest
from playwright.sync_api import expect

from scaffoldbench.analysis.baseline import Results
from scaffoldbench.analysis.gate import gate
from scaffoldbench.analysis.settings import GateRules
from scaffoldbench.analysis.stored_gate import store_gate
from scaffoldbench.record.folder import PATCH, TEST_OUTPUT, safe_name
from scaffoldbench.record.manifest import TaskInfo
from scaffoldbench.report.pages.render import link_id
from scaffoldbench.report.pages.routes import Site
from scaffoldbench.report.pages.server import Viewer
from tests.support.browser import MARKUP, clipped, is_inert
from tests.support.traces import Recorder, make_traced_run

LONG = "unbroken" * 12
BASE, TONIGHT = f"base <img src=x> #?&{LONG}", "tonight%20"
ARM, TASK = f"{MARKUP}{LONG}", f"{LONG}{MARKUP}"
ESCAPES = "\x1b[31mred\u202e"


@pytest.fixture(scope="module")
def viewer(tmp_path_factory):
    root = tmp_path_factory.mktemp("viewer")

    def night(name, outcomes, last, cause):
        return make_traced_run(
            root / name,
            {ARM: outcomes},
            lambda *_: [*(f"look {n}" for n in range(6)), (f"{last} {MARKUP}", f"{ESCAPES} {MARKUP} {LONG}")],
            trial=lambda *_: {
                "cause": cause,
                "diagnosed": True,
                "cost_usd": 1234.5,
                "first_error": cause or "",
            },
            arm={"content": {"scaffold": {"system": f"{MARKUP}\n{LONG} Then {last} it.", LONG: last}}},
            tasks=[TaskInfo(id=TASK), TaskInfo(id="t1")],
            name=MARKUP,
        )

    base, tonight = night(BASE, "1 1", "mend", None), night(TONIGHT, "0 -", "break", MARKUP)
    store_gate(tonight.path, gate(tonight, Results.of(base), GateRules()))
    (tonight.path / tonight.trials[0].folder / PATCH).write_text(f"+{MARKUP}{LONG}")
    (tonight.path / tonight.trials[0].folder / TEST_OUTPUT).write_text("line\n" * 500 + "needle")
    Recorder(tonight.path / "trials/t1" / safe_name(ARM) / "0").ask(f"{ESCAPES}{MARKUP}{LONG}")
    (root / LONG).mkdir()
    (root / LONG / "run.json").write_text("{")
    with pytest.MonkeyPatch.context() as patch, Viewer(Site(root), 0) as server:
        patch.setenv("SCAFFOLDBENCH_CACHE", str(root / "cache"))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        server.failure = link_id(tonight.trials[0])
        yield server
        server.shutdown()


def test_from_the_index_to_the_step_where_tonights_failure_left_the_baselines_pass(viewer, page):
    page.goto(viewer.url)
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".changes .plus b")).to_have_text(" break")
    page.get_by_role("link", name=TASK).click()
    expect(page.locator("#parting")).to_have_text("They part here, at step 7")
    expect(page.locator("#parting")).to_be_in_viewport()
    expect(page.get_by_text("look 3")).to_have_count(2)
    expect(page.get_by_text("look 3").first).to_be_hidden()
    page.get_by_role("link", name="agent request").last.click()
    expect(page.locator("#reply")).to_contain_text("mend")

    page.goto(f"{viewer.url}{quote(TONIGHT)}/trial?id={viewer.failure}")
    page.get_by_role("link", name="Open beside the baseline's pass").click()
    expect(page.locator("#parting")).to_be_in_viewport()


@pytest.mark.slow
@pytest.mark.parametrize("sought", ["break </PRE>", "needle"])
def test_a_snippet_leads_to_its_match(viewer, page, sought):
    page.goto(f"{viewer.url}{quote(TONIGHT)}/live")
    page.get_by_role("link", name="Trials").click()
    page.get_by_role("searchbox").fill(sought)
    page.get_by_role("button", name="Filter").click()
    page.locator(".snippets a").click()
    expect(page.locator("mark")).to_have_text(sought.lower())
    expect(page.locator("mark")).to_be_in_viewport()


@pytest.mark.slow
def test_on_every_page_nothing_is_clipped_and_text_stays_text(viewer, page):
    run, trial = quote(TONIGHT), viewer.failure
    for address, shown in {
        "": "killed 1/2",
        f"compare?{urlencode({'baseline': BASE, 'candidate': TONIGHT})}": MARKUP,
        f"{run}/trials": MARKUP,
        f"{run}/trials?{urlencode({'q': MARKUP, 'arm': ARM})}": "\\x1b[31mred\\u202e",
        f"{run}/live": "\\x1b[31mred\\u202e",
        f"{run}/trial?id={trial}&q=%3Cimg": "\\x1b[31mred\\u202e",
        f"{run}/request?id={trial}&call=7": MARKUP,
        f"{run}/compare?id={trial}": MARKUP,
        f"{LONG}/": "not valid JSON",
    }.items():
        page.goto(viewer.url + address)
        assert (address, clipped(page), is_inert(page)) == (address, {}, True)
        text = page.locator("main").text_content()
        assert shown in text, address
        assert not {"\x1b", "\u202e"} & set(text), address
    assert all(address.startswith(viewer.url) for address in page.fetched)
