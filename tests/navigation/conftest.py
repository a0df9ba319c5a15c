from contextlib import closing

import pytest

from scaffoldbench.navigation import store
from scaffoldbench.tools.protocol import Workspace
from tests.support.sandboxes import environment_with
from tests.support.shop import SHOP


@pytest.fixture
def workspace():
    with closing(environment_with(SHOP).start()) as sandbox:
        workspace = Workspace(sandbox)
        with workspace.cleanup:
            yield workspace


@pytest.fixture
def cold_cache(tmp_path_factory, monkeypatch):
    """An empty store. Environments stay where they are, so that they are not built again."""
    folder = tmp_path_factory.mktemp("store")
    monkeypatch.setattr(store, "cache_dir", lambda kind: folder)
    return folder
