"""Reads pip's configuration, and downloads source distributions from the user's package index."""

import hashlib
import html
import json
import os
import re
import ssl
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

from scaffoldbench.errors import InfraError, InputError

# Only pip's own parser knows its defaults, and which of its files and variables wins.
_ASK_PIP = """
import json
from pip._internal.commands import create_command
o, _ = create_command("install").parse_args([])
indexes = [] if o.no_index else [o.index_url, *o.extra_index_urls]
print(json.dumps([indexes, o.find_links, o.trusted_hosts, o.cert, o.proxy]))
"""


@dataclass(frozen=True)
class PackageIndex:
    """The package index that pip is configured to use, with its certificates and proxy."""

    urls: list[str]
    find_links: list[str]
    trusted_hosts: list[str]
    cert: str | None
    proxy: str | None

    @classmethod
    def configured(cls) -> "PackageIndex":
        answer = subprocess.run([sys.executable, "-c", _ASK_PIP], capture_output=True, text=True, check=False)
        if answer.returncode:
            raise InfraError(f"pip's configuration cannot be read: {(answer.stdout + answer.stderr)[-500:]}")
        return cls(*json.loads(answer.stdout))

    @property
    def folders(self) -> list[Path]:
        """Those of pip's `find-links` that are on this machine."""
        paths = [Path(link.removeprefix("file://")) for link in self.find_links]
        return [path for path in paths if path.is_dir()]

    @property
    def certificates(self) -> Path | None:
        names = [self.cert, os.environ.get("REQUESTS_CA_BUNDLE"), ssl.get_default_verify_paths().cafile]
        return next((Path(name) for name in names if name and Path(name).is_file()), None)

    def variables(self) -> dict[str, str]:
        """This configuration as environment variables, for pip in a sandbox."""
        variables = {
            "PIP_INDEX_URL": " ".join(self.urls[:1]),
            "PIP_EXTRA_INDEX_URL": " ".join(self.urls[1:]),
            "PIP_NO_INDEX": "" if self.urls else "1",
            "PIP_FIND_LINKS": " ".join(filter(_is_remote, self.find_links)),
            "PIP_TRUSTED_HOST": " ".join(self.trusted_hosts),
            "PIP_PROXY": self.proxy or "",
        }
        return {name: value for name, value in variables.items() if value}

    def download(self, requirement: str, sha256: str | None) -> bytes:
        """Download an sdist and check its hash, if given. `pip download` would run its setup.py here."""
        from packaging.utils import canonicalize_name

        name, version = requirement.split("==")
        errors = []
        project_pages = [f"{url.rstrip('/')}/{canonicalize_name(name)}/" for url in self.urls]
        for location in [*map(str, self.folders), *filter(_is_remote, self.find_links), *project_pages]:
            try:
                for link in self._links(location):
                    if (sha256 and sha256 in link) or _is_sdist_of(link, name, version):
                        data = self._get(link)
                        if sha256 in (found := hashlib.sha256(data).hexdigest(), None):
                            return data
                        raise InputError(
                            f"The sdist of {requirement} has the sha256 {found}, not {sha256}."
                            " Correct the task, if you trust the file."
                        )
            except OSError as error:
                errors.append(f" {without_passwords(f'{location}: {error}')}")
        raise InfraError(f"No sdist of {requirement} was found in pip's index.{''.join(errors)}")

    def _links(self, location: str) -> Iterator[str]:
        if not _is_remote(location):
            yield from map(str, sorted(Path(location.removeprefix("file://")).iterdir()))
            return
        for link in re.findall(r"""href=["']([^"']+)""", self._get(location).decode(errors="replace")):
            yield urljoin(location, html.unescape(link))

    def _get(self, url: str) -> bytes:
        if not _is_remote(url):
            return Path(url).read_bytes()
        import requests
        from requests.adapters import HTTPAdapter, Retry

        with requests.Session() as session:
            retries = Retry(total=3, backoff_factor=0.5, status_forcelist=(429, 500, 502, 503, 504))
            session.mount(url.partition("//")[0], HTTPAdapter(max_retries=retries))
            trusted = urlsplit(url).hostname in [host.split(":")[0] for host in self.trusted_hosts]
            response = session.get(
                url,
                headers={"Accept": "text/html, */*", "Accept-Encoding": "identity"},
                proxies={"http": self.proxy, "https": self.proxy} if self.proxy else None,
                verify=False if trusted else str(self.certificates or "") or True,
                timeout=60,
            )
            response.raise_for_status()
            return response.content


def without_passwords(text: str) -> str:
    return re.sub(r"(?<=://)[^/@\s]+@", "***@", text)


def _is_remote(link: str) -> bool:
    return link.startswith(("http://", "https://"))


def _is_sdist_of(link: str, name: str, version: str) -> bool:
    from packaging.utils import canonicalize_name, canonicalize_version, parse_sdist_filename

    try:
        its_name, its_version = parse_sdist_filename(unquote(urlsplit(link).path).rpartition("/")[2])
    except ValueError:
        return False
    same_version = canonicalize_version(its_version) == canonicalize_version(version)
    return its_name == canonicalize_name(name) and same_version
