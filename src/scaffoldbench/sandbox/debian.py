"""Debian's packages."""

import shlex
from collections.abc import Iterable


def apt_install(packages: Iterable[str]) -> str:
    return (
        "export DEBIAN_FRONTEND=noninteractive; apt-get -qq update &&"
        f" apt-get -qq install --no-install-recommends -- {shlex.join(packages)} &&"
        " apt-get clean && rm -rf /var/lib/apt/lists/*"
    )
