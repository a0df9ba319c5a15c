import pytest

from scaffoldbench.record.usage import Usage, split_prompt
from tests.support.imports import atif, imported, mini

TOP = {"cache_creation_input_tokens": 2000, "cache_read_input_tokens": 500}
READS = {"cached_tokens": 500}
BILLED = Usage(input=10, cache_read=500, cache_write=2000, output=7)


def chat(prompt, details=None, **others):
    counts = {"prompt_tokens": prompt, "completion_tokens": 7, "total_tokens": prompt + 7}
    return counts | {"prompt_tokens_details": details} | others


LAYOUTS = {
    "neither is in the prompt": chat(10, **TOP),
    "both are": chat(2510, READS, **TOP),
    "reads alone are": chat(510, READS, **TOP),
    "Bedrock has writes in the total alone": chat(510, READS, **TOP, total_tokens=2517),
    "reads under the name of writes": chat(2510, READS | {"cache_creation_tokens": 500}, **TOP),
    "writes in the details alone": chat(2510, READS | {"cache_creation_tokens": 2000}),
    "OpenRouter": chat(2510, READS | {"cache_write_tokens": 2000}, cache_creation_input_tokens=None),
    "Messages API": {"input_tokens": 10, "output_tokens": 7, **TOP},
    "Responses API": {
        "input_tokens": 2510,
        "output_tokens": 7,
        "input_tokens_details": READS | {"cache_write_tokens": 2000},
    },
}


@pytest.mark.parametrize("usage", LAYOUTS.values(), ids=LAYOUTS)
def test_cache_writes_are_counted_in_every_layout(tmp_path, usage):
    (trial,) = imported(tmp_path, {"a.traj.json": mini("a", usages=[usage])}).trials
    assert (trial.usage, trial.usage_estimated) == (BILLED, False)


def test_one_call_that_leaves_writes_out_shows_that_the_others_do(tmp_path):
    (trial,) = imported(
        tmp_path, {"a.traj.json": mini("a", usages=[chat(9500, READS, **TOP), chat(510, READS, **TOP)])}
    ).trials
    assert trial.usage == Usage(input=9010, cache_read=1000, cache_write=4000, output=14)


def test_a_call_that_wrote_nothing_is_not_charged_for_its_reads_twice(tmp_path):
    usage = chat(3000, READS | {"cache_creation_tokens": 500}, cache_creation_input_tokens=0)
    (trial,) = imported(tmp_path, {"a.traj.json": mini("a", usages=[usage])}).trials
    assert trial.usage == Usage(input=2500, cache_read=500, output=7)


@pytest.mark.parametrize("prompt", [510, 2510])
@pytest.mark.parametrize(
    "extra",
    [
        {"cache_creation_input_tokens": 2000, "cache_creation": {"ephemeral_5m_input_tokens": 2000}},
        {"cache_write_tokens": 2000},
        {"cacheWriteTokens": 2000},
        {"input_cache_creation": 2000},
        {"prompt_tokens_details": {"cache_creation_tokens": 2000}},
    ],
)
def test_atif_has_cache_writes_under_each_agents_own_name(tmp_path, prompt, extra):
    metrics = {"prompt_tokens": prompt, "completion_tokens": 7, "cached_tokens": 500, "extra": extra}
    assert imported(tmp_path, {"a.json": atif(metrics=metrics)}).trials[0].usage == BILLED


def test_a_live_reply_through_a_proxy_keeps_its_cache_writes():
    assert split_prompt(510, 500, 2000, 7) == split_prompt(2510, 500, 2000, 7) == BILLED
