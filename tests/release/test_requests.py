"""An arm's id changes exactly when its requests do. `make pin` updates `requests/`."""

import pytest

from tests.release.pin import PINNED, pinned
from tests.release.scenarios import SCENARIOS, play


@pytest.mark.parametrize("name", SCENARIOS)
def test_an_arm_sends_the_requests_that_are_pinned_for_its_id(name, tmp_path, request):
    if SCENARIOS[name].scaffold in ("embeddings", "navigator"):
        request.getfixturevalue("embedding_model")
    arm_id, requests = play(SCENARIOS[name], tmp_path)
    pinned_id, pinned_requests = pinned(name)
    advice = "If you meant it, raise the part's number in experiment/behaviour.py, then run `make pin`."
    assert requests == pinned_requests, f"The arm behaves differently. {advice}"
    assert arm_id == pinned_id, "The id changed, and the requests did not. If you meant it, run `make pin`."


def test_every_pinned_file_has_its_scenario():
    assert {path.stem for path in PINNED.glob("*.txt")} == set(SCENARIOS)
