"""The options of `tasks mine` that affect a commit's outcome."""

from scaffoldbench.authoring.recipes import BuildSettings
from scaffoldbench.files import content_hash

VERSION = 2
"""Increase it when mining learns to make tasks of commits that it dropped, so that they are tried again."""


class MiningSettings(BuildSettings):
    """Their hash is stored in the mining log. In the test command, `{files}` is a commit's test files."""

    repeats: int = 3
    max_lines: int = 500

    @property
    def hash(self) -> str:
        return content_hash(VERSION, self.model_dump(mode="json", exclude={"dockerfile"}), self.base.hash)
