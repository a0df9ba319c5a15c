"""Caps a command's output by keeping only its head and tail."""


class CappedOutput:
    """A buffer that keeps the first and last bytes added to it, `limit` in all."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._head = bytearray()
        self._tail = bytearray()
        self.size = 0
        self._line_breaks = 0

    def add(self, data: bytes) -> None:
        self.size += len(data)
        self._line_breaks += data.count(b"\n")
        room = self._limit // 2 - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: max(0, len(self._head) + len(self._tail) - self._limit)]

    @property
    def omitted(self) -> int:
        return max(0, self.size - self._limit)

    @property
    def omitted_lines(self) -> int:
        return self._line_breaks - self._head.count(b"\n") - self._tail.count(b"\n")

    def __bytes__(self) -> bytes:
        notice = omission_notice(self.omitted).encode() if self.omitted else b""
        return b"".join([self._head, notice, self._tail])


def omission_notice(size: int) -> str:
    return f"\n[... {size:,} bytes omitted ...]\n"
