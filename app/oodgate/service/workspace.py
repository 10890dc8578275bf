"""The service's private temporary folder, which may be cleaned away while it runs."""

import fcntl
import os
import shutil
import tempfile
from pathlib import Path

from oodgate.bundle.manifest import MANIFEST
from oodgate.bundle.reader import Bundle
from oodgate.messages.shared_files import SharedMemory


class Workspace:
    """Holds the sockets, the processes' shares of the metrics, and a copy of the bundle."""

    def __init__(self) -> None:
        self.shared_memory = SharedMemory()
        self._create()

    @property
    def metrics(self) -> Path:
        return self.folder / "metrics"

    @property
    def environment(self) -> dict[str, str]:
        """For the child processes."""
        return {
            "PROMETHEUS_MULTIPROC_DIR": str(self.metrics),
            "HF_HUB_DISABLE_PROGRESS_BARS": "1",
            # glibc would hand each freed body back to the kernel, and fault in fresh pages for the next.
            "MALLOC_MMAP_THRESHOLD_": str(16 * 2**20),
            "MALLOC_TRIM_THRESHOLD_": str(32 * 2**20),
        }

    def renew(self) -> None:
        """Under a new name, since anyone may have taken the old one."""
        self.close()
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        self._create()

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        os.close(self._lock)

    def _create(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="oodgate-"))  # mode 0700
        self._lock = os.open(self.folder, os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_SH)  # systemd's cleaner passes over a locked folder
        self.metrics.mkdir()


class HeldBundle:
    """Keeps a bundle's files open, so that it can be written again after they have been deleted."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        names = MANIFEST, *Bundle.open(folder, verify=False).manifest.files
        self._files = {name: (folder / name).open("rb") for name in names}

    @property
    def intact(self) -> bool:
        return all((self.folder / name).exists() for name in self._files)

    def write_to(self, folder: Path) -> None:
        for name, file in self._files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            file.seek(0)
            with (folder / name).open("wb") as copy:
                shutil.copyfileobj(file, copy)

    def close(self) -> None:
        for file in self._files.values():
            file.close()
