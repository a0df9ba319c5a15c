"""The viewer's HTTP server, which listens only on the loopback address."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from scaffoldbench.errors import InfraError, InputError
from scaffoldbench.report.pages.catalogue import NotFound
from scaffoldbench.report.pages.render import CONTENT_SECURITY_POLICY, render_template
from scaffoldbench.report.pages.routes import Site

_MAX_FORM_BYTES = 200_000
_LOOPBACK_NAMES = ("127.0.0.1", "localhost")


class Viewer(ThreadingHTTPServer):
    """Serves a `Site` at `url`."""

    def __init__(self, site: Site, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise InputError(
                f"Port {port} cannot be used ({error.strerror}). Choose another --port."
            ) from error
        self.site = site
        self.url = f"http://127.0.0.1:{self.server_port}{site.home}"


class _Handler(BaseHTTPRequestHandler):
    server: Viewer

    def do_GET(self) -> None:
        self._answer(self._get)

    def do_POST(self) -> None:
        self._answer(self._post)

    def log_message(self, *_: Any) -> None:
        pass

    def _get(self, path: str, query: str) -> None:
        self._send(HTTPStatus.OK, self.server.site.get(path, dict(parse_qsl(query))))

    def _post(self, path: str, query: str) -> None:
        size = self.headers.get("Content-Length", "")
        if not size.isdecimal() or int(size) > _MAX_FORM_BYTES:
            raise InputError("The form is too long. Shorten the note.")
        form = dict(parse_qsl(self.rfile.read(int(size)).decode(errors="replace")))
        if secrets.compare_digest(form.get("token", "").encode(), self.server.site.token.encode()):
            self._send(HTTPStatus.SEE_OTHER, b"", Location=self.server.site.post(path, form))
        else:
            self._refuse(
                HTTPStatus.FORBIDDEN, "The form is out of date. Copy your note, and load the page again."
            )

    def _answer(self, respond: Callable[[str, str], None]) -> None:
        # Against DNS rebinding, by which another site could read the run through the user's browser.
        if self.headers.get("Host", "").partition(":")[0] not in _LOOPBACK_NAMES:
            self._refuse(HTTPStatus.FORBIDDEN, "The viewer answers only as 127.0.0.1 or localhost.")
            return
        address = urlsplit(self.path)
        try:
            respond(unquote(address.path), address.query)
        except NotFound as error:
            self._refuse(HTTPStatus.NOT_FOUND, str(error))
        except (InputError, InfraError, OSError) as error:
            self._refuse(HTTPStatus.UNPROCESSABLE_ENTITY, str(error))

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        self._send(status, render_template("error.html", status=status, message=message))

    def _send(self, status: HTTPStatus, body: bytes, **headers: str) -> None:
        with suppress(ConnectionError):  # the browser closed the connection
            self.send_response(status)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Content-Security-Policy", f"{CONTENT_SECURITY_POLICY}; frame-ancestors 'none'")
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)
