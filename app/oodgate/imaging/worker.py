"""A decoder process. If a file crashes a codec, or asks it for too much memory, this is all that suffers."""

import os
import resource
import sys
from multiprocessing.connection import Connection
from pathlib import Path

import msgspec
from PIL import Image

from oodgate.errors import Failure, RefusalError
from oodgate.imaging.decode import decode_with_size
from oodgate.imaging.header import declared_header
from oodgate.imaging.preprocessing import Preprocessing
from oodgate.processes import join_parent

_SPARE_BYTES = 512 * 2**20  # for the file, its metadata, codecs yet to be imported, and their threads


def main() -> None:
    """Answers each file with two messages: its upright size and its pixels, or a failure and nothing."""
    connection = Connection(join_parent().detach())
    preprocessing = msgspec.json.decode(sys.argv[1], type=Preprocessing)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # codecs print warnings, and callers must not be able to fill the log
    Image.MAX_IMAGE_PIXELS = None  # read_header() has applied the configured limit
    try:
        while True:
            for message in _answer(connection.recv_bytes(), preprocessing):
                connection.send_bytes(message)
    except EOFError, ConnectionError:
        return


def _answer(data: bytes, preprocessing: Preprocessing) -> tuple[bytes, bytes]:
    try:
        _allow_only(2 * declared_header(data).decode_bytes + _SPARE_BYTES)
        pixels, (width, height) = decode_with_size(data, preprocessing)
    except RefusalError as refusal:
        return msgspec.json.encode((Failure.of(refusal), 0, 0)), b""
    return msgspec.json.encode((None, width, height)), pixels.tobytes()


def _allow_only(more_bytes: int) -> None:
    """A file can lie about its size in more ways than a header check can know."""
    used = int(Path("/proc/self/statm").read_bytes().split()[5]) * resource.getpagesize()
    _, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
    if hard_limit == resource.RLIM_INFINITY or used + more_bytes < hard_limit:
        resource.setrlimit(resource.RLIMIT_DATA, (used + more_bytes, hard_limit))


if __name__ == "__main__":
    main()
