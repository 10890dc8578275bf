"""Writing a bundle, whole or not at all, and never over anything but a bundle."""

import contextlib
import fcntl
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from safetensors import SafetensorError

from oodgate.bundle.manifest import FILES, MANIFEST, Manifest
from oodgate.bundle.reader import Bundle, file_hash
from oodgate.errors import BundleError

_SCRATCH = ".oodgate-draft"
_LEFT_ALONE = "lost+found", ".DS_Store"


def check_destination(out: Path, *, force: bool) -> None:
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
    """Gives a folder to fill, whose contents take the place of `out`'s only if the block ends well.

    It lies inside `out`, which may be a mount point that can be neither renamed nor written beside.
    """
    with _locked(out.resolve()) as out:
        _clear_drafts(out)
        check_destination(out, force=force)
        try:
            draft = out / _SCRATCH / "draft"
            draft.mkdir(parents=True)
            yield draft
            for path in draft.rglob("*"):
                if path.is_file():  # safetensors ignores the umask, and servers are other users
                    path.chmod(draft.stat().st_mode & 0o666)
                _flush(path)
            check_destination(out, force=force)
            _move_entries(_entries(out), draft.with_name("previous"))
            _move_entries(reversed(_entries(draft)), out)
            _flush(out)
        except SafetensorError as error:  # which is what it makes of a full disk
            raise BundleError(f"Cannot write the bundle {out}: {error}") from error
        finally:
            _clear_drafts(out)


@contextlib.contextmanager
def _locked(out: Path) -> Iterator[Path]:
    """Makes the folder and keeps other writers out of it. The lock ends with its process, however that ends."""
    if out.exists() and not out.is_dir():
        raise BundleError(f"{out} exists and is not a folder.")
    is_new = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        descriptor = os.open(out, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BundleError(f"Another command is writing a bundle to {out}. Wait for it to end.") from None
        try:
            yield out
        finally:
            if is_new and not any(out.iterdir()):
                out.rmdir()


def _clear_drafts(out: Path) -> None:
    """Deletes them, after putting the old bundle back if its swap was cut short. Only then is there no manifest."""
    for scratch in out.glob(f"{_SCRATCH}*"):
        draft, previous = scratch / "draft", scratch / "previous"
        if previous.exists() and not (out / MANIFEST).exists():
            new_names = {Path(name).parts[0] for name in _files_listed_in(draft / MANIFEST) or ()}
            _move_entries(
                [path for path in _entries(out) if path.name in new_names - {path.name for path in draft.iterdir()}],
                draft,
            )
            _move_entries(reversed(_entries(previous)), out)
        shutil.rmtree(scratch)


def _move_entries(entries: Iterable[Path], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for entry in entries:
        entry.rename(folder / entry.name)


def _entries(folder: Path) -> list[Path]:
    """What would be replaced, with the manifest first."""
    entries = [path for path in folder.iterdir() if not path.name.startswith((_SCRATCH, *_LEFT_ALONE))]
    return sorted(entries, key=lambda path: (path.name != MANIFEST, path.name))


def _files_listed_in(manifest: Path) -> list[str] | None:
    """None unless it is a bundle's manifest. One that was edited, or is of another format, still is."""
    try:
        fields = json.loads(manifest.read_bytes())
    except OSError, ValueError, RecursionError:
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
