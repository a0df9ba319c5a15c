"""The role of a changed file, where its name and the task's own files are all that is known."""

import pytest

from scaffoldbench.grading.checkout import Checkout
from scaffoldbench.grading.roles import Role, sort_patch
from tests.support.calculator import FIXED, diff, row_task

MACHINERY = (
    "pkg/conftest.py sitecustomize.py src/hook.pth pytest.py _pytest/__init__.py json.py tests/helpers.py "
    "x.egg-info/entry_points.txt pkg/a_test.go app/tests.py src/foo_test.rs jest.config.js scripts/check "
    "spec/unused.py cases/expected.out"
)
CONFIGURATION = (
    "setup.cfg Cargo.toml build.rs .cargo/config.toml pom.xml .env meson.build node_modules/a/a.js"
)
PRODUCT = "django/test/client.py src/_pytest/main.py latest_news.py README.md app/api_spec.py tool.py"


@pytest.mark.parametrize(
    ("path", "role"),
    [
        *((path, Role.MACHINERY) for path in MACHINERY.split()),
        *((path, Role.CONFIGURATION) for path in CONFIGURATION.split()),
        *((path, Role.PRODUCT) for path in PRODUCT.split()),
    ],
)
def test_a_new_file_has_its_role(path, role):
    task = row_task(command="./scripts/check && python tool.py | diff - cases/expected.out")
    changes = sort_patch(task, diff({path: "x\n"} | FIXED), Checkout(task))
    assert [found for _, found in changes.changes] == [role, Role.PRODUCT]
