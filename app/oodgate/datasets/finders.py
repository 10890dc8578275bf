"""From a cell of a list to the file that it means."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from oodgate.errors import OodgateError

_IMAGE_NAME = re.compile(r"(.+)\.(jpe?g|png|webp|avif|hei[cf]|gif|bmp|tiff?)", re.IGNORECASE)
_MOST_FOLDERS = 100
# What Label Studio puts before a file's own name. Any other path that is not there may mean another image of that name.
_UPLOADED = re.compile(r"^/data/(upload/\d+/([0-9a-f]{8}-)?|local-files/\?d=(.*/)?)")


@dataclass(frozen=True, eq=False)
class Finder:
    folder: Path
    by_name: dict[str, list[str]]  # the folder's images, if cells are only their names or ids

    def finds(self, cell: str) -> bool:
        if self.by_name:
            return bool(self._named(cell))
        return os.path.isfile(self.path_of(cell))  # noqa: PTH113 - Path.is_file raises for a name that is too long

    def path_of(self, cell: str) -> Path:
        names = self._named(cell) if self.by_name else []
        if len(names) > 1:
            raise OodgateError(
                f"{cell!r} could be {' or '.join(map(repr, names))} in {self.folder}. Give the whole name."
            )
        return self.folder / (names[0] if names else os.path.expanduser(cell.replace("\\", "/")))  # noqa: PTH111 - never raises

    def _named(self, cell: str) -> list[str]:
        whole_name = cell.rpartition("/")[2] if _UPLOADED.match(cell) else cell
        return self.by_name.get(whole_name) or self.by_name.get(_UPLOADED.sub("", cell), [])


def by_path_from(folder: Path) -> Finder:
    return Finder(folder, {})


def by_name_near(source: Path) -> Iterator[Finder]:
    """Yields one for the list's own folder and for those up to two below it, where they hold images."""
    for number, (folder, subfolders, files) in enumerate(os.walk(source.parent, followlinks=True)):
        is_deepest = len(Path(folder).parts) >= len(source.parent.parts) + 2 or number >= _MOST_FOLDERS
        subfolders[:] = [] if is_deepest else sorted(name for name in subfolders if name[0] != ".")[:_MOST_FOLDERS]
        by_name: dict[str, list[str]] = {}
        for match in filter(None, map(_IMAGE_NAME.fullmatch, sorted(files))):
            # A spreadsheet drops the zeros before a number.
            for key in {match[0], match[1], re.sub(r"^0+(?=\d+$)", "", match[1])}:
                by_name.setdefault(key, []).append(match[0])
        if by_name:
            yield Finder(Path(folder), by_name)
