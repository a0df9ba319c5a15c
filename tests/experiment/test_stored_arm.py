import pytest

from scaffoldbench.experiment.arms import arms_of
from scaffoldbench.experiment.experiment import Experiment
from scaffoldbench.experiment.stored_arm import rebuild_arm
from scaffoldbench.files import content_hash
from scaffoldbench.record.manifest import ArmInfo
from tests.support.standin import KEY
from tests.support.toy import SONNET

TOOL = 'def shout(workspace, text: str) -> str:\n    """Shout."""\n    return text.{}()\n'
WITH_TOOL = 'extends = "bash"\nsystem = "{}"\n[tools.shout]\nuse = "tool.py:shout"\n'


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)


def arm(scaffold="bash", model=SONNET, **settings):
    (made,) = arms_of(Experiment(scaffolds=[scaffold], models=[model], **settings), [], keys_are_remote=False)
    return made


def rebuilt(old, today):
    return rebuild_arm(ArmInfo.model_validate_json(old.info.model_dump_json()), today, keys_are_remote=False)


def test_the_built_in_scaffolds_are_rebuilt_from_what_a_baseline_stores():
    today = arm("bash:system=Another.")
    for name in ("bash", "str_replace", "search_replace", "repomap"):
        old = arm(name, compactions=["mask:keep=3"], limits={"max_steps": 7}, context_window=30_000)
        again = rebuilt(old, today)
        assert content_hash(again.content(for_id=True)) == again.info.id == old.info.id
        assert again.info.names != old.info.names


def test_another_model_is_called_only_at_a_server_of_todays_arm_and_with_a_price():
    old = arm(model=f"{SONNET}:effort=low")
    assert rebuilt(old, arm()).model.spec == old.model.spec
    assert rebuilt(arm(model=f"{SONNET}:base_url=http://127.0.0.1:9"), arm()) is None
    assert rebuilt(arm(model="anthropic/unlisted"), arm()) is None


def test_the_users_code_must_be_as_it_was(tmp_path):
    def ours(prompt, method):
        (tmp_path / method).mkdir(exist_ok=True)
        (tmp_path / method / "tool.py").write_text(TOOL.format(method))
        (tmp_path / method / "ours.toml").write_text(WITH_TOOL.format(prompt))
        return arm(f"{method}/ours.toml")

    old = ours("Old.", "upper")
    assert rebuilt(old, ours("New.", "upper")).scaffold.settings.system == "Old."
    assert rebuilt(old, ours("Old.", "lower")) is None


@pytest.mark.parametrize("content", [{}, {"limits": 3}, {"scaffold": {"tools": [1]}}])
def test_an_arm_with_no_usable_content_is_not_rebuilt(content):
    stored = arm().info.model_copy(update={"content": content})
    assert rebuild_arm(stored, arm("str_replace"), keys_are_remote=False) is None
