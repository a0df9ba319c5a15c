"""Package registries on loopback, for the dependency steps to download from."""

import base64
import hashlib
import io
import json
import tarfile
import zipfile
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import unquote

from tests.support.loopback import LoopbackServer

DEBIAN_MAVEN = Path("/usr/share/maven-repo")


class Mirror(LoopbackServer):
    """Serves `files`, by their paths, and then those of a folder. A context manager."""

    def __init__(self, folder=None):
        self.files, self.requests = {}, []
        mirror = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.wfile.write(self.do_HEAD())

            def do_HEAD(self):
                mirror.requests.append(name := unquote(self.path).lstrip("/"))
                content = mirror.files.get(name)
                if content is None and folder and ".." not in name and (folder / name).is_file():
                    content = (folder / name).read_bytes()
                self.send_response(404 if content is None else 200)
                self.send_header("Content-Length", str(len(content or b"")))
                self.end_headers()
                return content or b""

            def log_message(self, *_):
                pass

        super().__init__(Handler)

    @property
    def variables(self):
        """They send every package manager here."""
        names = (
            "GOPROXY",
            "NPM_CONFIG_REGISTRY",
            "YARN_REGISTRY",
            "YARN_NPM_REGISTRY_SERVER",
            "MAVEN_MIRROR_URL",
        )
        return dict.fromkeys(names, self.url) | {"GOSUMDB": "off"}

    def add_go_module(self, module, version, files):
        """Returns its lines of `go.sum`."""
        manifest = f"module {module}\n"
        named = {f"{module}@{version}/{name}": text for name, text in {"go.mod": manifest, **files}.items()}
        with zipfile.ZipFile(archive := io.BytesIO(), "w") as packed:
            for name, text in named.items():
                packed.writestr(name, text)
        served = {"zip": archive.getvalue(), "mod": manifest.encode()}
        served["info"] = json.dumps({"Version": version}).encode()
        self.files |= {f"{module}/@v/{version}.{suffix}": content for suffix, content in served.items()}
        sums = _go_sum(named), _go_sum({"go.mod": manifest})
        return f"{module} {version} {sums[0]}\n{module} {version}/go.mod {sums[1]}\n"

    def add_npm_package(self, name, codes):
        """`codes` has each version's module and program. Returns each one's entry for a lock file."""
        entries, versions = {}, {}
        for version, code in codes.items():
            manifest = {"name": name, "version": version, "bin": {name: "index.js"}}
            archive = tarball({"package/package.json": json.dumps(manifest), "package/index.js": code})
            self.files[path := f"{name}/-/{name}-{version}.tgz"] = archive
            integrity = f"sha512-{base64.b64encode(hashlib.sha512(archive).digest()).decode()}"
            entries[version] = {**manifest, "integrity": integrity}
            versions[version] = manifest | {"dist": {"tarball": f"{self.url}/{path}", "integrity": integrity}}
        listing = {"name": name, "dist-tags": {"latest": max(codes)}, "versions": versions}
        self.files[name] = json.dumps(listing).encode()
        return entries


def tarball(files):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            tar.addfile(member, io.BytesIO(text.encode()))
    return archive.getvalue()


def _go_sum(files):
    listing = "".join(
        f"{hashlib.sha256(files[name].encode()).hexdigest()}  {name}\n" for name in sorted(files)
    )
    return f"h1:{base64.b64encode(hashlib.sha256(listing.encode()).digest()).decode()}"
