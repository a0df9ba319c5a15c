"""Git repositories with a made-up history."""

import os
import subprocess


class History:
    def __init__(self, path):
        self.path = path
        self.day = "2025-07-10"
        self.ids = {}
        """Each commit's id, by its subject."""
        path.mkdir(parents=True, exist_ok=True)
        self.git("init", "--initial-branch=main")

    def git(self, *arguments):
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        for role in ("AUTHOR", "COMMITTER"):
            env |= {f"GIT_{role}_NAME": "test", f"GIT_{role}_EMAIL": "test@localhost"}
            env[f"GIT_{role}_DATE"] = f"{self.day}T12:00:00Z"
        done = subprocess.run(["git", *arguments], cwd=self.path, env=env, capture_output=True, check=True)
        return done.stdout.decode().strip()

    def commit(self, message, files):
        """A file's content is text, bytes, or `None` to delete it."""
        for name, content in files.items():
            path = self.path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.unlink()
            else:
                path.write_bytes(content.encode() if isinstance(content, str) else content)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", message)
        return self._note(message)

    def merge(self, branch, message):
        self.git("merge", "--no-ff", "--message", message, branch)
        return self._note(message)

    def _note(self, message):
        self.ids[message.partition("\n")[0]] = commit = self.git("rev-parse", "HEAD")
        return commit
