import subprocess
import sys
from types import SimpleNamespace

import pytest

from scaffoldbench.errors import InputError
from scaffoldbench.model.load import DEFAULT_MODEL, context_window, has_credentials, load_model
from scaffoldbench.model.prices import is_priced, price
from scaffoldbench.record.usage import Usage
from tests.support.standin import Say, StandIn

USAGE = Usage(input=1000, cache_read=20_000, cache_write=4000, output=500)


@pytest.mark.parametrize(
    ("model", "ttl", "micro_dollars"),
    [
        (DEFAULT_MODEL, "5m", 2000 + 2000 + 10_000 + 5000),
        (f"{DEFAULT_MODEL}:effort=low", "1h", 2000 + 2000 + 16_000 + 5000),
        (f"{DEFAULT_MODEL}:price=1/2/0.5/3", None, 1000 + 10_000 + 12_000 + 1000),
        ("openai/qwen3:8b:price=1/2", None, 25_000 + 1000),
        ("openai/local:price=0/0", None, 0),
    ],
)
def test_prices_worked_out_by_hand(model, ttl, micro_dollars):
    assert price(model, USAGE, ttl) == pytest.approx(micro_dollars / 1e6)


def test_a_long_prompt_moves_the_whole_call_to_the_higher_tier():
    usage = Usage(cache_read=150_000, output=1000)
    assert price("anthropic/claude-haiku-5-5", usage) == pytest.approx((150_000 * 0.05 + 1000 * 2.5) / 1e6)


@pytest.mark.parametrize(
    "model", ["anthropic/claude-unheard-of", "openai/smol", "mine.py:Model", "reference", ""]
)
def test_an_unknown_price_is_not_zero(model):
    assert price(model, USAGE) is None
    assert not is_priced(model)


def test_windows():
    names = (DEFAULT_MODEL, "openai/smol:window=8192", "openai/smol", "reference")
    assert list(map(context_window, names)) == [1_000_000, 8192, None, None]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (DEFAULT_MODEL, "Set ANTHROPIC_API_KEY"),
        ("openai/smol", "Set OPENAI_BASE_URL"),
        ("claude-sonnet-5-5", f"Did you mean `{DEFAULT_MODEL}`"),
        ("antropic/claude-x", "Did you mean `anthropic/claude-x`"),
        ("anthropic/", "There is no model"),
        (f"{DEFAULT_MODEL}:efort=low", "Did you mean `effort`"),
        (f"{DEFAULT_MODEL}:temperature=0", "unknown key `temperature`"),
        (f"{DEFAULT_MODEL}:thinking=40000", "less than `max_tokens`"),
        (f"{DEFAULT_MODEL}:price=2", "INPUT/OUTPUT"),
        (f"{DEFAULT_MODEL}:price=nan/-1", "INPUT/OUTPUT"),
        ("os:sep", "is not a model"),
    ],
)
def test_a_bad_name_says_what_to_do(spec, message, monkeypatch, tmp_path):
    monkeypatch.setenv("ANTHROPIC_CONFIG_DIR", str(tmp_path))
    monkeypatch.setenv("ANTHROPIC_API_KEY", " ")
    monkeypatch.delenv("OPENAI_BASE_URL")
    with pytest.raises(InputError, match=message):
        load_model(spec)


def test_a_profile_on_disk_is_a_credential(monkeypatch, tmp_path):
    monkeypatch.setenv("ANTHROPIC_CONFIG_DIR", str(tmp_path))
    assert not has_credentials()
    (tmp_path / "active_config").write_text("work")
    assert has_credentials()


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
def test_an_empty_base_url_means_the_providers_own(provider, monkeypatch):
    monkeypatch.setenv(f"{provider.upper()}_BASE_URL", "")
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", "unused")
    sdk = SimpleNamespace(Anthropic=dict, OpenAI=dict)
    assert load_model(f"{provider}/m").connect(sdk)["base_url"].startswith(f"https://api.{provider}.com")


def test_a_users_class_gets_the_parameters(tmp_path):
    (tmp_path / "mine.py").write_text(
        "class Mine:\n    def __init__(self, name): self.name = name\n"
        "    def complete(self, request, cancel): ...\n"
    )
    assert load_model(f"{tmp_path}/mine.py:Mine:name=tiny").name == "tiny"
    with pytest.raises(InputError, match="cannot be made"):
        load_model(f"{tmp_path}/mine.py:Mine")


def test_loading_imports_no_sdk():
    code = (
        "import sys; from scaffoldbench.model.load import load_model; load_model('openai/smol');"
        "print({'anthropic', 'openai', 'genai_prices'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("is_moved", [False, True])
def test_a_call_loads_only_the_sdks_client_unless_its_files_have_moved(is_moved):
    code = f"""
import sys, threading
from scaffoldbench import Message, Request, Text
from scaffoldbench.model import anthropic_sdk, load
if {is_moved}:
    anthropic_sdk._NAMES["_gone"] = ("Anthropic",)
request = Request(messages=[Message(role="user", blocks=[Text(text="Hello")])])
reply = load.load_model("anthropic/claude-sonnet-5-5").complete(request, threading.Event())
print(reply.message.blocks[0].text, any(name.endswith(".types.beta") for name in sys.modules))
"""
    with StandIn(lambda seen: Say("Hi")):
        assert subprocess.check_output([sys.executable, "-c", code], text=True) == f"Hi {is_moved}\n"
