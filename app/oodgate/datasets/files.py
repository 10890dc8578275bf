"""Finding images in folders as people keep them."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

SHEETS = "metadata.csv", "metadata.jsonl", "_classes.csv"  # Hugging Face's and Roboflow's, beside the images
_CLUTTER = {"thumbs.db", "desktop.ini", "@eadir", "__macosx", "icon\r"}
_SIDECARS = ".json", ".xmp", ".aae"


def image_files(path: Path) -> list[Path]:
    """Returns every file that might be an image, in a stable order. What it really is, only its bytes can say."""
    return [file for file in files_in(path) if file.name.lower() not in SHEETS]


def files_in(path: Path) -> list[Path]:
    return list(_walk(path, set())) if path.is_dir() else [path]


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in seen:  # links can loop
        return
    seen.add(real)
    try:
        entries = sorted(folder.iterdir())
    except OSError:
        yield folder  # to be named among the unreadable
        return
    for entry in entries:
        name = entry.name.lower()
        if name.startswith(".") or name in _CLUTTER:
            continue
        if os.path.isdir(entry):  # noqa: PTH112 - Path.is_dir raises on a link into a forbidden folder
            yield from _walk(entry, seen)
        elif not name.endswith(_SIDECARS):
            yield entry


def short_hash(data: bytes) -> int:
    """Returns a number that knows a file or a path again, fits in 64 bits, and orders them at random."""
    return int.from_bytes(hashlib.sha256(data).digest()[:8]) >> 1


def common_folder(paths: list[Path]) -> Path:
    """Returns the deepest folder that holds all the files."""
    return Path(os.path.commonpath([path.absolute().parent for path in paths]))


def short_names(paths: list[Path]) -> list[str]:
    """Returns each path from the files' common folder."""
    root = common_folder(paths)
    return [str(path.absolute().relative_to(root)) for path in paths]


def spread[T](items: list[T], most: int) -> list[T]:
    """Returns at most so many items, from all over the list and so from all its folders."""
    count = min(most, len(items))
    return [items[index * len(items) // count] for index in range(count)]
