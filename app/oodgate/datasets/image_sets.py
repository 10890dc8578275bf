"""The images that a command is given, as a folder or as a list, with what the user says of each."""

from dataclasses import dataclass
from pathlib import Path

from oodgate.datasets.files import common_folder, image_files
from oodgate.datasets.image_lists import read_list
from oodgate.errors import OodgateError
from oodgate.options import AnyPath


@dataclass(frozen=True)
class ImageSet:
    source: Path
    paths: list[Path]
    names: dict[Path, tuple[str, ...]]  # what may be an image's class: its folders, outermost first, or its label
    groups: dict[Path, str]  # for the images that have one
    names_are_labels: bool = False  # they come from a column, so each must be a class

    @classmethod
    def read(cls, given: AnyPath) -> ImageSet:
        source = Path(given)
        if source.is_dir():
            paths = image_files(source)
            if not paths:
                raise OodgateError(f"There are no images in {source}.")
            return cls(source, paths, _folders(paths, source), {})

        entries = read_list(source)
        paths = [entry.path for entry in entries]
        groups = {entry.path: entry.group for entry in entries if entry.group}
        labels: dict[Path, tuple[str, ...]] = {}
        for path, label, _ in entries:
            if label and labels.setdefault(path, (label,)) != (label,):
                raise OodgateError(
                    f"{source} labels {str(path)!r} both {labels[path][0]!r} and {label!r}. An image has one class."
                )
        if labels:
            return cls(source, paths, dict.fromkeys(paths, ()) | labels, groups, names_are_labels=True)
        return cls(source, paths, _folders(paths, common_folder(paths)), groups)


def _folders(paths: list[Path], root: Path) -> dict[Path, tuple[str, ...]]:
    depth = len(root.absolute().parts)
    here = Path.cwd()
    by_folder = {folder: (here / folder).parts[depth:] for folder in {path.parent for path in paths}}
    return {path: by_folder[path.parent] for path in paths}
