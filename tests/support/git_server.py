"""Git repositories, and an HTTP server of them on loopback."""

import os
import subprocess
from http.server import BaseHTTPRequestHandler

from tests.support.loopback import LoopbackServer


def git(folder, *arguments):
    identity = "-c", "user.name=Test", "-c", "user.email=test@example.invalid"
    env = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull}
    command = ["git", "-C", folder, *identity, *arguments]
    return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout.strip()


def commit_all(folder):
    """Returns the commit's id. The folder becomes a repository, with the branch `main`, if it is none."""
    if not (folder / ".git").exists():
        git(folder, "init", "--quiet", "--initial-branch=main")
        git(folder, "config", "uploadpack.allowFilter", "true")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message=Change")
    return git(folder, "rev-parse", "HEAD")


class GitServer(LoopbackServer):
    """Serves the repositories in a folder through `git http-backend`."""

    def __init__(self, root):
        self.root = root
        self.replies = []
        self.down = False
        self.old_protocol = False
        self.before_pack = lambda: None
        super().__init__(_handler(self))

    @property
    def packs(self):
        return [reply for reply in self.replies if b"PACK" in reply]

    def answer(self, method, target, headers, body):
        if self.down:
            return b"HTTP/1.0 503 Unavailable\r\n\r\n"
        path, _, query = target.partition("?")
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": "" if self.old_protocol else headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": method,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": headers.get("Content-Encoding", ""),
        }
        reply = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True).stdout
        self.replies.append(reply)
        if b"PACK" in reply:
            self.before_pack()
        return b"HTTP/1.0 %s\r\n%s" % (b"404 Not Found" if reply.startswith(b"Status") else b"200 OK", reply)


def _handler(server):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.wfile.write(server.answer(self.command, self.path, self.headers, body))

        def do_POST(self):
            self.do_GET()

    return Handler
