"""Writing a bundle, whole or not at all, and never over anything but a bundle."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from oodgate.bundle.manifest import FILES, MANIFEST, Manifest
from oodgate.bundle.reader import Bundle, file_hash
from oodgate.errors import BundleError

_SCRATCH_PREFIX = ".oodgate-draft-"
_LEFT_ALONE = "lost+found", ".DS_Store"


def check_destination(out: Path, *, force: bool) -> None:
    if not out.exists():
        return
    if not out.is_dir():
        raise BundleError(f"{out} exists and is not a folder.")
    entries = _entries(out)
    if not entries:
        return
    own_files = _files_listed_in(out / MANIFEST)
    if own_files is None:
        raise BundleError(f"{out} holds {entries[0].name!r} and is not a bundle, so it will not be replaced.")
    own_paths = {out / path for name in own_files for path in (name, Path(name).parent)}
    for path in (path for entry in entries for path in (entry, *entry.rglob("*"))):
        if path not in own_paths and path.name not in _LEFT_ALONE:
            stranger = path.relative_to(out).as_posix()
            raise BundleError(f"{out} holds {stranger!r}, which is no part of a bundle, so it will not be replaced.")
    if not force:
        raise BundleError(f"{out} already holds a bundle. Pass --force to replace it.")


def seal(draft: Path, manifest: Manifest) -> Bundle:
    """Adds the manifest to a folder that has every other file."""
    manifest = manifest.sealed({name: file_hash(draft / name) for name in FILES if (draft / name).exists()})
    (draft / MANIFEST).write_bytes(manifest.encode())
    return Bundle(draft, manifest)


@contextlib.contextmanager
def drafting(out: Path, *, force: bool) -> Iterator[Path]:
    """A folder to fill, whose contents take the place of `out`'s only if the block ends well.

    It lies inside `out`, which may be a mount point that can be neither renamed nor written beside.
    """
    out = out.resolve()
    is_new = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=out) as scratch:
            draft, previous = Path(scratch, "draft"), Path(scratch, "previous")
            draft.mkdir()
            previous.mkdir()
            yield draft
            for path in draft.rglob("*"):
                if path.is_file():  # safetensors ignores the umask, and servers are other users
                    path.chmod(draft.stat().st_mode & 0o666)
                _flush(path)
            check_destination(out, force=force)
            _swap(out, draft, previous)
            _flush(out)
    finally:
        if is_new and not any(out.iterdir()):
            out.rmdir()


def _swap(out: Path, draft: Path, previous: Path) -> None:
    """Moves the old entries out and the new ones in, or undoes all of that. In between, there is no manifest."""
    leaving = [(entry, previous / entry.name) for entry in _entries(out)]
    coming = [(entry, out / entry.name) for entry in reversed(_entries(draft))]
    begun = []
    try:
        for source, target in leaving + coming:
            begun.append((source, target))
            source.rename(target)
    except BaseException:
        for source, target in reversed(begun):
            if not source.exists():
                target.rename(source)
        raise


def _entries(folder: Path) -> list[Path]:
    """What would be replaced, with the manifest first."""
    entries = [path for path in folder.iterdir() if not path.name.startswith((_SCRATCH_PREFIX, *_LEFT_ALONE))]
    return sorted(entries, key=lambda path: (path.name != MANIFEST, path.name))


def _files_listed_in(manifest: Path) -> list[str] | None:
    """None unless it is a bundle's manifest. One that was edited, or is of another format, still is."""
    try:
        fields = json.loads(manifest.read_bytes())
    except (OSError, ValueError):
        return None
    match fields:
        case {"format_version": int(), "promise": dict(), "files": dict(files)}:
            return [MANIFEST, *files]
    return None


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
