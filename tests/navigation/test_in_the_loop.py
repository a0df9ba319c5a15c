"""The shipped scaffolds in Docker, with the real language server and the real embedding model."""

import pytest

from tests.support.agents import call, play
from tests.support.sandboxes import sandbox_with
from tests.support.shop import SHOP

pytestmark = pytest.mark.docker

RENAME = {"path": "shop/tax.py", "old_str": "def vat_rate", "new_str": "def sales_tax"}


@pytest.fixture
def sandbox():
    with sandbox_with(SHOP, "docker") as sandbox:
        yield sandbox


def test_all_four_ways_combine_in_one_scaffold(sandbox, embedding_model):
    place = {"path": "shop/checkout.py", "line": 5, "name": "total"}
    outcome = play(
        sandbox,
        "navigator",
        call("grep", pattern=r"vat_rate\("),
        call("read_symbol", name="vat_rate"),
        call("search_code", query="send an email"),
        call("find_definition", **place),
        call("find_references", **place),
        call("show_type", **place),
        call(
            "str_replace", path="shop/cart.py", old_str="total(self) -> float", new_str="total(self) -> int"
        ),
        call("show_type", **place),
    )
    assert outcome.end.stop == "done"
    assert not any(result.is_error for result in outcome.results)
    opening = outcome.requests[0].messages[0].blocks[-1]
    assert opening.segment == "retrieved_code"
    assert "shop/cart.py:\n 4 class Cart\n" in opening.text
    grep, symbol, search, definition, references, before, _, after = (r.text for r in outcome.results)
    assert grep.startswith("shop/tax.py:4:def vat_rate")
    assert symbol.endswith("5\t    return RATES[country]")
    assert search.startswith("shop/mail.py:1-6 deliver")
    assert definition.startswith("shop/cart.py:9:")
    assert "tests/test_cart.py:5:" in references
    assert "shop/report.py" not in references
    assert "-> float" in before
    assert "-> int" in after
    assert sandbox.run("git status --porcelain --ignored", timeout=30).text == " M shop/cart.py\n"


@pytest.mark.parametrize("scaffold", ["repomap_graph", "repomap_refresh"])
def test_a_map_is_drawn_once_unless_it_is_refreshed(sandbox, scaffold):
    first, second = play(sandbox, scaffold, call("str_replace", **RENAME)).requests
    assert "def vat_rate" in first.messages[0].text
    assert second.messages[0] == first.messages[0]
    addition = "shop/tax.py:\n 4 def sales_tax(country: str) -> float\n"
    assert (addition in second.messages[-1].text) == (scaffold == "repomap_refresh")
