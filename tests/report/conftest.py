import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser(missing):
    program = (
        shutil.which("chromium") or shutil.which("google-chrome") or missing("Chromium is not installed")
    )
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    # Without the page's own policy, so that it is the escaping that is tested.
    page = browser.new_page(bypass_csp=True)
    page.set_default_timeout(120_000)
    page.fetched = []
    page.on("request", lambda request: page.fetched.append(request.url))
    yield page
    page.close()
