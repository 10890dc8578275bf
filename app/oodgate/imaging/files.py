"""Reading an image file from disk, under the server's limit on bytes."""

import os
from pathlib import Path

from oodgate.errors import Code, RefusalError
from oodgate.imaging.header import MAX_BYTES


def read_image(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise RefusalError(Code.TOO_MANY_BYTES, f"The file is over the limit of {MAX_BYTES:,} bytes.")
        if path.is_dir():
            os.scandir(path).close()  # it is listed only because this fails
        if not path.is_file():
            raise RefusalError(Code.UNREADABLE_FILE, "Not a regular file.")
        return path.read_bytes()
    except OSError as error:
        raise RefusalError(Code.UNREADABLE_FILE, f"Cannot read the file: {error.strerror}.") from error
