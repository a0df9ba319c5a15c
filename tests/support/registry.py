"""An image registry on loopback, which an engine pulls from without TLS."""

import contextlib
import gzip
import hashlib
import json
import re
import shutil
import subprocess
import time
import uuid
from functools import cache
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import docker

from scaffoldbench.task.file_tree import TreeEntry, pack
from tests.support.loopback import LoopbackServer

_TYPE = "application/vnd.docker."


class Registry(LoopbackServer):
    """On leaving, the images that were published are removed from the engine."""

    def __init__(self):
        self.limited = False
        """While set, it answers as a registry does past its rate limit."""
        self.private = False
        self.slow = False
        """While set, a layer pauses halfway, since the containerd store only polls for progress."""
        self.requests = []
        self._served = {}
        self._names = []
        super().__init__(_handler(self))

    def __exit__(self, *_):
        super().__exit__()
        with contextlib.closing(docker.from_env()) as client:
            for name in self._names:
                with contextlib.suppress(docker.errors.NotFound):
                    client.api.remove_image(name, force=True)

    def publish(self, repository, files=(), *, architecture=None, env=()):
        """The name and the id of a new image of `files`, which exists for one architecture."""
        with contextlib.closing(docker.from_env()) as client:
            architecture = architecture or client.version()["Arch"]
            has_containerd_store = "io.containerd.snapshotter" in str(client.info()["DriverStatus"])
        layer = pack([*files, TreeEntry("unique", uuid.uuid4().bytes)])
        platform = {"architecture": architecture, "os": "linux"}
        rootfs = {"type": "layers", "diff_ids": [_digest(layer)]}
        config = self._add("container.image.v1+json", {**platform, "rootfs": rootfs, "config": {"Env": env}})
        layers = [self._add("image.rootfs.diff.tar.gzip", gzip.compress(layer, 1))]
        manifest = self._add_manifest("distribution.manifest.v2+json", config=config, layers=layers)
        index = self._add_manifest(
            "distribution.manifest.list.v2+json", manifests=[{**manifest, "platform": platform}]
        )
        self._served[f"/v2/{repository}/manifests/latest"] = self._served[index["digest"]]
        image_id = (index if has_containerd_store else config)["digest"]
        self._names += [f"{self.host}/{repository}:latest", image_id]
        return f"{self.host}/{repository}:latest", image_id

    def _add_manifest(self, kind, **content):
        return self._add(kind, {"schemaVersion": 2, "mediaType": _TYPE + kind, **content})

    def _add(self, kind, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self._served[_digest(data)] = _TYPE + kind, data
        return {"mediaType": _TYPE + kind, "size": len(data), "digest": _digest(data)}

    def answer(self, path):
        self.requests.append(path)
        if path == "/v2/":
            return 200, "application/json", b"{}"
        if self.limited:
            return 429, "application/json", _error("TOOMANYREQUESTS", "pull rate limit reached")
        if self.private:
            return 403, "application/json", _error("DENIED", "requested access to the resource is denied")
        if found := self._served.get(path) or self._served.get(path.rpartition("/")[2]):
            return 200, *found
        return 404, "application/json", _error("MANIFEST_UNKNOWN", "manifest unknown")


@cache
def bare_shell():
    """The files of an image with bash and a few of coreutils, taken from this machine, and no Python."""
    programs = {f"bin/{name}": shutil.which(name) for name in ("bash", "cat", "head", "mkdir", "rm")}
    linked = subprocess.run(["ldd", *programs.values()], capture_output=True, text=True, check=True).stdout
    libraries = {path[1:]: path for path in re.findall(r"(/\S+) \(", linked)}
    return [TreeEntry(name, Path(path).read_bytes(), True) for name, path in (programs | libraries).items()]


def _handler(registry):
    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            status, kind, self.body = registry.answer(self.path)
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(self.body)))
            self.send_header("Docker-Content-Digest", _digest(self.body))
            self.send_header("Docker-Distribution-API-Version", "registry/2.0")
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.body[: len(self.body) // 2])
            if registry.slow and self.body.startswith(b"\x1f\x8b"):
                time.sleep(0.5)
            self.wfile.write(self.body[len(self.body) // 2 :])

        def handle(self):
            if self.rfile.peek(1)[:1] == b"\x16":  # the engine tries TLS first
                self.wfile.write(b"HTTP/1.0 400 Bad Request\r\n\r\n")
            else:
                super().handle()

        def log_message(self, *_):
            pass

    return Handler


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def _error(code, message):
    return json.dumps({"errors": [{"code": code, "message": message}]}).encode()
