from contextlib import closing

import pytest

from scaffoldbench.navigation import disk_cache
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
    """An empty cache of outlines and embeddings. Environments stay cached, so are not built again."""
    folder = tmp_path_factory.mktemp("store")
    monkeypatch.setattr(disk_cache, "cache_dir", lambda kind: folder)
    return folder
