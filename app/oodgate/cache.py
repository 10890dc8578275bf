"""The folder of results that are slow to make and safe to lose. The least recently used make way for new ones."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from oodgate.bundle.reader import file_hash

MOST_BYTES = 2**30
_CHECKSUM = "sha256"


def entry(key: str) -> Path:
    """Returns the folder for a key, which may not exist, and counts it as used."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 - never raises
    folder = Path(home, "oodgate", key)
    with contextlib.suppress(OSError):
        os.utime(folder)
    return folder


def intact(key: str) -> Path | None:
    """Returns the folder for a key if its files are as they were stored."""
    folder = entry(key)
    with contextlib.suppress(OSError):
        if (folder / _CHECKSUM).read_bytes() == _checksum(folder):
            return folder
    return None


def store(key: str, fill: Callable[[Path], None]) -> None:
    """Has `fill` write the entry's files into a folder. A full or read-only disk only makes the next start slower."""
    folder = entry(key)
    with contextlib.suppress(OSError):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch, key)
            draft.mkdir()
            fill(draft)
            (draft / _CHECKSUM).write_bytes(_checksum(draft))
            shutil.rmtree(folder, ignore_errors=True)
            draft.rename(folder)
        _trim(keep=folder)


def _checksum(folder: Path) -> bytes:
    return "".join(file_hash(file) for file in sorted(folder.iterdir()) if file.name != _CHECKSUM).encode()


def _trim(keep: Path) -> None:
    """The latest of the others stays too, or a huge export and its bundle's notes would evict each other."""
    others = [path for path in keep.parent.iterdir() if path != keep]
    used = _size(keep)
    for newer_ones, path in enumerate(sorted(others, key=lambda path: path.lstat().st_mtime, reverse=True)):
        used += _size(path)
        if used > MOST_BYTES and newer_ones > 0:
            (shutil.rmtree if path.is_dir() else os.unlink)(path)


def _size(path: Path) -> int:
    return sum(file.lstat().st_size for file in (path, *path.rglob("*")))
