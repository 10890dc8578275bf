"""Writing a bundle, whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from oodgate.bundle.manifest import FILES, MANIFEST, Manifest
from oodgate.bundle.reader import Bundle, file_hash
from oodgate.errors import BundleError


def check_destination(out: Path, *, force: bool) -> None:
    if not out.exists():
        return
    if not out.is_dir():
        raise BundleError(f"{out} exists and is not a folder.")
    present = (path.relative_to(out).as_posix() for path in out.rglob("*") if not path.is_dir())
    if stranger := next((name for name in present if name not in (MANIFEST, *FILES, ".DS_Store")), None):
        raise BundleError(f"{out} holds {stranger!r}, which is no part of a bundle, so it will not be replaced.")
    if not force and any(out.iterdir()):
        raise BundleError(f"{out} already holds a bundle. Pass --force to replace it.")


def seal(draft: Path, manifest: Manifest) -> Bundle:
    """Adds the manifest to a folder that has every other file."""
    manifest = manifest.sealed({name: file_hash(draft / name) for name in FILES if (draft / name).exists()})
    (draft / MANIFEST).write_bytes(manifest.encode())
    return Bundle(draft, manifest)


@contextmanager
def drafting(out: Path, *, force: bool) -> Iterator[Path]:
    """A folder to fill, which takes the place of `out` only if the block ends well."""
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as scratch:
        draft, previous = Path(scratch, "draft"), Path(scratch, "previous")
        draft.mkdir()
        yield draft
        for path in (*draft.rglob("*"), draft):
            if path.is_file():
                path.chmod(draft.stat().st_mode & 0o666)  # safetensors ignores the umask, and servers are other users
            _flush(path)
        check_destination(out, force=force)
        try:
            if out.exists():
                out.rename(previous)
            draft.rename(out)
        finally:
            if previous.exists() and not out.exists():
                previous.rename(out)
        _flush(out.parent)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
