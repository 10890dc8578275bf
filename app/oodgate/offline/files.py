"""Finding images in folders as people keep them."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from oodgate.errors import OodgateError
from oodgate_detectors.fitset import UNLABELLED

_CLUTTER = {"thumbs.db", "desktop.ini", "@eadir", "__macosx"}
_SIDECARS = ".json", ".xmp", ".aae"


def image_files(path: Path) -> list[Path]:
    """Every file that might be an image, in a stable order. What it really is, only its bytes can say."""
    return list(_walk(path, set())) if path.is_dir() else [path]


def folder_of_images(folder: Path) -> list[Path]:
    files = image_files(folder)
    if not files:
        raise OodgateError(f"There are no images in {folder}.")
    return files


def folder_labels(root: Path, paths: list[Path], labels: list[str], label_ids: list[str]) -> list[int]:
    """The class that each image's top sub-folder is named for, if any."""
    classes: dict[str, int] = {}
    for names in labels, label_ids:
        for index, name in enumerate(map(_fold, names)):
            classes[name] = index if classes.get(name, index) == index else UNLABELLED  # ImageNet has two cranes
    folders = (path.relative_to(root).parts[:-1] for path in paths)
    return [classes.get(_fold(parts[0]), UNLABELLED) if parts else UNLABELLED for parts in folders]


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().replace("_", " ")  # macOS stores accents decomposed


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
