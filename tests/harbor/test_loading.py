import json
import random

import pytest

from scaffoldbench.errors import InputError
from scaffoldbench.task.harbor.compose_file import ServiceMap
from scaffoldbench.task.load import load_tasks
from tests.support.cli import scaffoldbench
from tests.support.harbor import FEATURES, SEPARATE, step, task, write_task


def load(folder, files, options=""):
    (loaded,) = load_tasks(f"{write_task(folder, files, 'base')}{options}")
    return loaded


def composed(services):
    return task(files={"environment/docker-compose.yaml": f"services: {services}"})


@pytest.mark.parametrize(
    ("files", "named"),
    [
        (task("[environment]\ngpus = 1"), "`environment.gpus`"),
        (task("[verifier.environment]\ngpus = 1"), "`verifier.environment.gpus`"),
        (task("[environment]\nos = 'windows'"), "`environment.os`"),
        (task("[agent]\nnetwork_mode = 'allowlist'"), '`agent.network_mode = "allowlist"`'),
        (task("[[steps]]\nname = 'a'\nagent.network_mode = 'allowlist'"), "`steps.agent.network_mode"),
        (task("[[steps]]\nname = 'a'\nagent.user = 'x'\n[[steps]]\nname = 'b'"), "differs between steps"),
        (task("[verifier]\nenv = { KEY = '${OPENAI_API_KEY}' }"), "`verifier.env.KEY`"),
        (task(check="# pip install nothing\napt-get -qq update"), "`apt-get -qq update`"),
        (composed("{main: {privileged: true}}"), "`services.main.privileged`"),
        (composed("{main: {network_mode: host}}"), "network_mode: host"),
        (composed("{main: {cap_add: [SYS_ADMIN]}}"), "cap_add: SYS_ADMIN"),
        (composed("{db: {image: a, volumes: ['/srv:/srv']}}"), "`services.db.volumes: /srv`"),
        (composed("{db: {image: a, volumes: ['../..:/srv']}}"), "volumes: ../.."),
        (composed("{db: {image: a, env_file: ../../secrets}}"), "env_file: ../../secrets"),
        (composed("{db: {build: ../..}}"), "build: ../.."),
        (composed("{main: {deploy: {resources: {reservations: {devices: [gpu]}}}}}"), "reservations.devices"),
    ],
)
def test_what_is_unsupported_is_refused_by_name_unless_the_task_is_left_out(tmp_path, files, named):
    write_task(tmp_path / "plain", task(), "base")
    write_task(tmp_path / "odd", files, "base")
    with pytest.raises(InputError, match="odd: not supported") as refusal:
        load_tasks(str(tmp_path))
    assert named in str(refusal.value)
    assert [task.id for task in load_tasks(f"{tmp_path}:exclude=odd")] == ["plain"]


def test_the_list_marks_the_tasks_that_a_run_would_refuse(tmp_path):
    write_task(tmp_path / "plain", task(), "base")
    write_task(tmp_path / "odd", task("[environment]\ngpus = 1"), "base")
    lines = scaffoldbench("tasks", "list", tmp_path).stdout.splitlines()
    assert [line.split()[0] for line in lines if "`environment.gpus`" in line] == ["odd"]
    assert '"unsupported": ""' in scaffoldbench("tasks", "list", tmp_path, "--json").stdout


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (task("[verifier]\nenvironment_mode = 'shared'\nenvironment.cpus = 1"), "shared verifier has no"),
        (task("artifacts = ['/app/../etc']"), "`artifacts.0.source`: must be a path below"),
        (task("[[verifier.collect]]\ncommand = ':'\nservice = 'mian'"), "Did you mean `main`"),
        (task("[environment]\nmemory = 'lots'"), "`environment.memory`: must be a size"),
        (task("[[steps]]\nname = '../a'"), "`steps.0.name`"),
        (task("[[steps]]\nname = 'a'\n[[steps]]\nname = 'a'"), "same name"),
        (task("[[steps]]\nname = 'a'"), "steps/a/instruction.md"),
        (composed("{db: {}}"), "`db` has neither `image` nor `build`"),
        (composed("{db: {build: absent}}"), "has no file"),
        (composed("{main: {depends_on: [bd]}, db: {image: a}}"), "there is no service `bd`"),
        (composed("{main: {depends_on: [db]}, db: {image: a, depends_on: [main]}}"), "db and main depend on"),
        (composed("{db: {image: '${IMAGE:?}'}}"), "`IMAGE` is not set"),
        (composed("{db: {image: a, healthcheck: {interval: soon}}}"), "must be a duration"),
        (composed("{db: {image: a, command: 'echo \"'}}"), "`services.db.command`"),
        (composed("[main]"), "`services`"),
    ],
)
def test_a_mistake_is_named(tmp_path, files, message):
    with pytest.raises(InputError, match=message) as error:
        load(tmp_path / "mine", files)
    assert str(tmp_path / "mine") in str(error.value)


def test_a_compose_file_sees_the_tasks_variables_and_none_of_this_machines(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "key")
    names = "[SECRET, OWN, 'A=${SECRET}', 'B=${SECRET:-${OWN}}', 'C=$$OWN', 'D=${OWN:+set}', 'E=$DOT']"
    files = composed(f"{{db: {{image: a, environment: {names}, env_file: db.env}}}}")
    files |= {"task.toml": "environment.env.OWN = 'own'", "environment/.env": "DOT='a b' # c\r\n"}
    loaded = load(tmp_path, files | {"environment/db.env": "# F=no\nexport F=1 # one\nA=loses\n"})
    (db,) = (service for service in loaded.tests.deployment.project.services if service.name == "db")
    assert db.env == {"OWN": "own", "A": "", "B": "own", "C": "$OWN", "D": "set", "E": "a b", "F": "1"}


def test_a_mounted_folder_that_is_not_there_is_an_empty_one_which_services_share(tmp_path):
    loaded = load(
        tmp_path, composed("{main: {volumes: ['./data:/a']}, db: {image: a, volumes: ['./data/:/b']}}")
    )
    assert [volume.name for each in loaded.tests.deployment.project.services for volume in each.volumes] == [
        "data"
    ] * 2


_NO_AGENT = "[agent]\nnetwork_mode = 'no-network'\n"


@pytest.mark.parametrize(
    ("settings", "option", "agent", "verifier"),
    [
        ("", "", False, False),
        ("", ":network=true", True, True),
        (SEPARATE, "", False, None),
        (SEPARATE, ":network=false", False, False),
        (_NO_AGENT, "", False, None),
        (_NO_AGENT, ":network=true", False, True),
        ("[verifier.environment]\nallow_internet = false", ":network=true", True, False),
        (f"{SEPARATE}[environment]\nallow_internet = false", ":network=true", False, False),
    ],
)
def test_who_has_the_network(tmp_path, settings, option, agent, verifier):
    loaded = load(tmp_path, task(settings), option)
    assert (loaded.network, loaded.tests.steps[0].verification.online) == (agent, verifier)


def test_a_run_warns_if_harbor_would_give_the_network_at_any_step(tmp_path):
    steps = '[[steps]]\nname = "one"\nagent.network_mode = "no-network"\n[[steps]]\nname = "two"\n'
    folder = write_task(tmp_path / "t", FEATURES["steps"] | {"task.toml": steps}, "base")
    done = scaffoldbench("run", "--tasks", folder, "--model", "nothing", "--dry-run")
    assert "in Harbor, the agent has the network at 1 task" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("name", "file", "runs_again"),
    [
        ("deepswe", "tests/grader.py", False),
        ("deepswe", "pre_artifacts.sh", True),
        ("separate", "tests/Dockerfile", False),
        ("compose", "environment/seed.txt", True),
        ("prebuilt", "environment/given", True),
        ("steps", "steps/two/workdir/source", True),
        ("steps", "steps/one/tests/test.sh", False),
    ],
)
def test_a_changed_file_changes_the_hash_of_whoever_meets_it(tmp_path, name, file, runs_again):
    files = FEATURES[name]
    before, moved = load(tmp_path / "a", files), load(tmp_path / "b", files)
    after = load(tmp_path / "c", files | {file: files[file] + "# more\n"})
    assert before.hash == moved.hash != after.hash
    assert (before.agent_hashes != after.agent_hashes) == runs_again


def test_a_step_takes_from_its_task_what_it_leaves_unsaid(tmp_path):
    settings = (
        "agent.timeout_sec = 5\nverifier = { user = 'u', env = { A = 'task', B = 'task' } }\n"
        "[[steps]]\nname = 'a'\nmin_reward = 1\n"
        "[[steps]]\nname = 'b'\nagent.timeout_sec = 7\nverifier.env.B = 'step'\n"
    )
    loaded = load(tmp_path, task(settings, files=step("b", ":", ":") | {"steps/a/instruction.md": "A."}))
    a, b = loaded.tests.steps
    assert (loaded.agent_timeout, a.min_rewards, b.verification.user) == (12, {"reward": 1}, "u")
    assert (a.solution.path, a.verification.script.path) == (
        tmp_path / "solution/solve.sh",
        tmp_path / "tests/test.sh",
    )
    assert b.verification.script.env == {"A": "task", "B": "step"}


def test_no_value_in_a_compose_file_gives_a_traceback(tmp_path):
    keys = list(ServiceMap.model_fields)
    values = [None, 0, -1, 1e99, True, "", "a", "a:b", "./x:/y", "\0", "${", [], [None], [[]], ["."], {}]
    values += [
        {"a": None},
        {"test": 1},
        [{"target": "/a", "type": "bind"}],
        {"context": ".", "dockerfile": "\0"},
    ]
    chance, outcomes = random.Random(0), set()
    for _ in range(300):
        services = {
            name: {"image": "a", chance.choice(keys): chance.choice(values)} for name in ("main", "db")
        }
        try:
            outcomes.add(bool(load(tmp_path, composed(json.dumps(services))).hash))
        except InputError:
            outcomes.add(False)
    assert outcomes == {True, False}
