import socket

from hypothesis import given
from hypothesis import strategies as st

from scaffoldbench.sandbox.capped_output import CappedOutput
from scaffoldbench.sandbox.docker_engine import EngineStream

PIECES = st.lists(st.binary(min_size=1, max_size=40), min_size=1, max_size=6)


@given(PIECES, st.integers(0, 60))
def test_capped_output_does_not_depend_on_how_it_arrives(pieces, limit):
    output, whole = CappedOutput(limit), b"".join(pieces)
    for piece in pieces:
        output.add(piece)
    omitted = max(0, len(whole) - limit)
    notice = f"\n[... {omitted:,} bytes omitted ...]\n".encode() if omitted else b""
    assert bytes(output) == whole[: limit // 2] + notice + whole[limit // 2 + omitted :]


@given(PIECES, st.integers(1, 30))
def test_frames_may_be_cut_anywhere(pieces, step):
    wire = b"".join(b"\1\0\0\0" + len(piece).to_bytes(4) + piece for piece in pieces)
    ours, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
    with ours, theirs:
        stream, received = EngineStream(ours), b""
        for start in range(0, len(wire), step):
            theirs.send(wire[start : start + step])
            try:
                received += stream.receive(0)
            except TimeoutError:
                continue
    assert received == b"".join(pieces)
