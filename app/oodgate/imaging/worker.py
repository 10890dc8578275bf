"""A decoder process. If a file crashes a codec, this is all that dies."""

import sys
from multiprocessing.connection import Connection

import msgspec

from oodgate.errors import RefusalError
from oodgate.imaging.decode import decode
from oodgate.imaging.preprocessing import Preprocessing
from oodgate.processes import join_parent


def main() -> None:
    """Answers each file with an error message and then its pixels, one of the two being empty."""
    connection = Connection(join_parent().detach())
    preprocessing = msgspec.json.decode(sys.argv[1], type=Preprocessing)
    try:
        while True:
            try:
                error, pixels = b"", decode(connection.recv_bytes(), preprocessing).tobytes()
            except RefusalError as refusal:
                error, pixels = msgspec.json.encode((refusal.code, refusal.message)), b""
            connection.send_bytes(error)
            connection.send_bytes(pixels)
    except (EOFError, ConnectionError):
        return


if __name__ == "__main__":
    main()
