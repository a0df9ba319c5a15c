import pytest

from scaffoldbench.errors import InputError
from scaffoldbench.experiment.experiment import load_experiment
from scaffoldbench.experiment.plan import Plan
from tests.support.toy import SONNET, ToyProject


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return ToyProject(tmp_path)


def plan(**overrides):
    return Plan.of(load_experiment(None, overrides))


def test_arms_take_turns_within_each_task(project):
    jobs = plan(scaffolds=["bash", "repomap"], k=2).groups()
    assert [(job.task.id, job.attempt, job.arms[0].info.label) for job in jobs] == [
        ("t0", 0, "bash"), ("t0", 0, "repomap"), ("t0", 1, "repomap"), ("t0", 1, "bash"),
        ("t1", 0, "repomap"), ("t1", 0, "bash"), ("t1", 1, "bash"), ("t1", 1, "repomap"),
    ]  # fmt: skip


def test_lists_of_values_and_efforts_multiply(project):
    project.experiment(
        f'models = ["{SONNET}", "nothing"]\nefforts = ["low", "high"]\ncontext_window = 9000\n'
        'compactions = [{ name = "mask", keep = [5, 10], batch = 2 }]'
    )
    assert [arm.info.label for arm in plan().arms] == [
        f"bash+mask:keep={keep}:batch=2@{model}"
        for model in (f"{SONNET}:effort=low", f"{SONNET}:effort=high", "nothing")
        for keep in (5, 10)
    ]


def test_an_arms_id_follows_its_content_and_not_its_place(project):
    def arm_id(scaffold="mine", **overrides):
        return plan(scaffolds=[scaffold], **overrides).arms[0].info.id

    for folder in ("scaffolds", "elsewhere"):
        project.write(f"{folder}/mine.toml", 'extends = "bash"\n[tools.hello]\nuse = "hello.py:hello"')
        project.write(f"{folder}/hello.py", "def hello(workspace):\n    return 'a'\n")
    first = arm_id()
    assert arm_id("elsewhere/mine.toml", k=5) == first
    others = [arm_id(limits={"max_steps": 7}), arm_id(context_window=9000), arm_id(models=["nothing"])]
    project.write("scaffolds/hello.py", "def hello(workspace):\n    return 'b'\n")
    assert len({first, arm_id(), *others}) == 5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kk = 2", r"smoke.toml: unknown key `kk`. Did you mean `k`\?"),
        ("[limits]\nmax_step = 2", r"`limits.max_step`. Did you mean `max_steps`\?"),
        ("k = 0", "`k` is 0. Input should be greater than 0"),
        ("k = \n", "not valid TOML.*line 3"),
        ('scaffolds = ["repomapp"]', r"Did you mean `repomap`\?"),
        ('models = ["claude-sonnet-5-5"]', "anthropic/claude-sonnet-5-5"),
        ("compactions = [{ keep = 5 }]", "needs a `name`"),
        ('runner = "doker"', r"Did you mean `docker`\?"),
        ('select.ids = ["t00"]', r"Did you mean `t0`\?"),
    ],
)
def test_bad_input_is_named_with_its_fix(project, text, message):
    project.experiment(text)
    with pytest.raises(InputError, match=message):
        plan()


def test_two_names_for_one_arm_are_refused(project):
    project.write("scaffolds/twin.toml", 'extends = "bash"')
    with pytest.raises(InputError, match="the same arm in all but name"):
        plan(scaffolds=["bash", "twin"])
