import pytest

from tests.support.sandboxes import KINDS, sandbox_with

SHOP = {
    ".gitignore": "*.log\n",
    "AGENTS.md": "Prices are in cents.\r\n",
    "CLAUDE.md": "Prices are in cents.\n",
    "shop/cart.py": (
        "import math\n\n\ndef count(prices):\n    return len(prices)\n\n\n"
        "def total(prices):\n    '''\n    The sum.\n    '''\n    return sum(prices) + 1\n"
    ),
    "shop/migrations/0001_initial.py": b"table = 'cart'\r\n",
    "shop/migrations/run.sh": "#!/bin/sh\n",
}


@pytest.fixture(params=KINDS)
def sandbox(request):
    with sandbox_with(SHOP, request.param) as started:
        yield started


@pytest.fixture
def local():
    with sandbox_with(SHOP) as started:
        yield started


@pytest.fixture
def scaffold(tmp_path):
    """Writes a scaffold's file, with other files beside it, and gives its path."""

    def write(text, files=None, *, extends="str_replace", name="mine"):
        for relative, content in (files or {}).items():
            (tmp_path / relative).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / relative).write_text(content)
        path = tmp_path / f"{name}.toml"
        path.write_text(f'extends = "{extends}"\n{text}')
        return str(path)

    return write
