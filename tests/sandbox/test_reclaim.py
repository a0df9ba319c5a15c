"""`clean --images --cache`. The engine is shared, so only a test's own task is ever removed from it."""

import os
import re
import uuid

import docker
import pytest

from scaffoldbench.files import cache_dir
from scaffoldbench.sandbox.docker_engine import Engine
from scaffoldbench.sandbox.image_uses import ImageUse
from scaffoldbench.sandbox.owner import Owner
from scaffoldbench.sandbox.stored import docker_items
from tests.support.cli import scaffoldbench
from tests.support.toy import ToyProject


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SCAFFOLDBENCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def project_with_images(folder, kind):
    project = ToyProject(folder, tasks=2, kind=kind)
    project.write("tasks/toy/t0/repo/large.txt", os.urandom(1_000_000).hex())
    project.write("tasks/toy/t1/repo/own.txt", uuid.uuid4().hex)
    project.run("--model", "nothing", "-k", 1)
    return project


def outcomes(*arguments, **options):
    """By the first column, each row's megabytes and outcome."""
    text = scaffoldbench("clean", *arguments, **options).stdout
    rows = re.findall(r"^(\S.*?) +([\d.,]+) MB +[\d-]+ +(\S.*?) *$", text, re.MULTILINE)
    return {name: (float(size.replace(",", "")), outcome) for name, size, outcome in rows}


def test_local_images_and_downloads_go_once_no_run_needs_them(tmp_path, cache):
    no_engine = {"env": {"DOCKER_HOST": f"unix://{tmp_path}/absent.sock"}}
    running = Owner.new(engine=None)
    project = project_with_images(tmp_path, "local")
    (cache_dir("sources") / "archive").write_text("x")
    project.write("cache/checks/the_users_own.txt", "x")
    project.write("cache/prices.json", "{}")
    found = outcomes("--images", "--cache", **no_engine)
    assert {outcome for _, outcome in found.values()} == {"kept: a run is going"}
    assert set(found) == {"t0", "t1", "(shared by 2 tasks)", "(cache: tasks' sources)"}
    assert found["t1"][0] < 1 < 2 < found["t0"][0]
    running.release()

    assert outcomes("--images", "--unused-for", 1, **no_engine)["t0"][1] == "kept: used lately"
    assert outcomes("--images", "--dry-run", **no_engine)["t0"][1] == "would be removed"
    assert {outcome for _, outcome in outcomes("--images", "--cache", **no_engine).values()} == {"removed"}
    assert [*cache.glob("environments/*"), *cache.glob("sources/*"), *cache.glob("uses/*")] == []
    assert (cache / "prices.json").exists()
    assert (cache / "checks/the_users_own.txt").exists()
    (cache / "prices.json").unlink()
    project.run("--model", "reference", "-k", 1)
    assert sum(project.verdicts().values()) == 2


@pytest.mark.slow
@pytest.mark.docker
def test_only_images_that_are_ours_and_unused_leave_the_engine(tmp_path, cache):
    first, second = (
        task.image_id for task in project_with_images(tmp_path, "docker").stored().manifest.tasks
    )
    engine, theirs = Engine(), f"users-own:{uuid.uuid4().hex}"
    api = engine.api
    container = api.create_container(second, "true")
    try:
        found = outcomes("--images", "--ids", "t0,t1")
    finally:
        api.remove_container(container)
    assert (found["t0"][1], found["t1"][1]) == ("removed", "kept: a container uses it")
    assert 2 < found["t0"][0] < 5
    assert found["(shared by 2 tasks)"][1].startswith("kept")
    with pytest.raises(docker.errors.NotFound):
        api.inspect_image(first)

    api.tag(second, *theirs.split(":"))
    outcomes("--images", "--ids", "t1")
    assert api.inspect_image(second)["RepoTags"] == [theirs]
    assert second not in {item.id for item in docker_items(engine, [])}
    pulled = ImageUse(image=second, pulled_as=f"docker.io/library/{theirs}")
    next(item for item in docker_items(engine, [pulled]) if item.id == second).remove()
    assert api.images(theirs.split(":")[0]) == []
    api.close()
