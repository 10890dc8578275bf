"""The images that a command is given, as a folder or as a list, with what the user says of each."""

import contextlib
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from oodgate.datasets.files import SHEETS, common_folder, files_in
from oodgate.datasets.image_lists import Entry, read_list
from oodgate.errors import OodgateError
from oodgate.imaging.formats import is_image
from oodgate.options import AnyPath


@dataclass(frozen=True)
class ImageSet:
    source: Path
    paths: list[Path]
    names: dict[Path, tuple[str, ...]]  # what may be an image's class: its folders, outermost first, or its label
    groups: dict[Path, str]  # for the images that have one
    names_are_labels: bool = False  # they come from a column, so each must be a class
    # `sheets.with_labels` looks in these:
    entries: list[Entry] = field(default_factory=list)  # a list's own
    sheets: list[Path] = field(default_factory=list)  # those that a folder holds under well-known names
    unread_sheets: list[Path] = field(default_factory=list)

    @classmethod
    def read(cls, given: AnyPath) -> ImageSet:
        source = Path(given)
        if not source.is_dir():
            entries = read_list(source)
            paths = [entry.path for entry in entries]
            return cls(source, paths, _folders(paths, common_folder(paths)), {}, entries=entries).described_by(entries)
        files = files_in(source)
        sheets = [path for path in files if path.name.lower() in SHEETS]
        paths = [path for path in files if path.name.lower() not in SHEETS]
        if not paths:
            raise OodgateError(f"There are no images in {source}.")
        names = _folders(paths, source) | dict.fromkeys(_strays(paths), ())
        unread = [path for path in paths if path.name.lower().endswith((".csv", ".tsv"))]
        return cls(source, paths, names, {}, sheets=sheets, unread_sheets=unread)

    def described_by(self, entries: list[Entry]) -> ImageSet:
        labels: dict[Path, tuple[str, ...]] = {}
        for path, label, *_ in entries:
            if label and labels.setdefault(path, (label,)) != (label,):
                raise OodgateError(
                    f"{self.source} labels {str(path)!r} both {labels[path][0]!r} and {label!r}. "
                    "An image has one class."
                )
        grouped = replace(self, groups={entry.path: entry.group for entry in entries if entry.group})
        if not labels:
            return grouped
        return replace(grouped, names={path: labels.get(path, ()) for path in self.paths}, names_are_labels=True)


def _strays(paths: list[Path]) -> list[Path]:
    """Returns the files of folders that hold no image, such as a README. They say nothing of the classes."""
    by_folder = defaultdict(list)
    for path in paths:
        by_folder[path.parent].append(path)
    return [path for own in by_folder.values() if not any(map(_starts_as_an_image, own)) for path in own]


def _starts_as_an_image(path: Path) -> bool:
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return is_image(file.read(64))
    return False


def _folders(paths: list[Path], root: Path) -> dict[Path, tuple[str, ...]]:
    depth = len(root.absolute().parts)
    here = Path.cwd()
    by_folder = {folder: (here / folder).parts[depth:] for folder in {path.parent for path in paths}}
    return {path: by_folder[path.parent] for path in paths}
