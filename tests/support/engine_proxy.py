"""A Docker engine that can go away and return, while the real one is left alone.

with EngineProxy() as proxy:
    monkeypatch.setenv("DOCKER_HOST", proxy.url)
    ...
    proxy.go_away()
    proxy.come_back()
"""

import contextlib
import socket
import tempfile
import threading
from pathlib import Path

import docker


class EngineProxy:
    def __init__(self):
        with contextlib.closing(docker.from_env()) as client:
            self._engine = client.api._custom_adapter.socket_path
        self._folder = tempfile.TemporaryDirectory()  # short, as a socket's path must be
        self._path = Path(self._folder.name, "docker.sock")
        self._sockets = []
        self._lock = threading.Lock()
        self.url = f"unix://{self._path}"

    def __enter__(self):
        self.come_back()
        return self

    def __exit__(self, *_):
        self.go_away()
        self._folder.cleanup()

    def go_away(self):
        """Cut every connection, and refuse new ones."""
        with self._lock:
            self._path.unlink(missing_ok=True)
            while self._sockets:
                with self._sockets.pop() as connection, contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def come_back(self):
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(str(self._path))
        listener.listen(128)
        self._sockets.append(listener)
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()

    def _accept(self, listener):
        with contextlib.suppress(OSError):
            while True:
                client, engine = listener.accept()[0], socket.socket(socket.AF_UNIX)
                engine.connect(self._engine)
                with self._lock:
                    if listener not in self._sockets:
                        client.close()
                        engine.close()
                        return
                    self._sockets += [client, engine]
                for ends in ((client, engine), (engine, client)):
                    threading.Thread(target=_copy, args=ends, daemon=True).start()


def _copy(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)
