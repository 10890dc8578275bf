"""Running images through the pipeline while telling the user how it goes."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from oodgate.engine.backends import Backend
from oodgate.engine.runner import Read, Runner
from oodgate.errors import Failure
from oodgate.imaging.decode import Pixels

T = TypeVar("T")


def say(message: str) -> None:
    tqdm.write(message, sys.stderr)


class ProgressRunner(Runner):
    """Shows a progress bar for each run, and names the files that it skips."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self.skipped: list[tuple[Path, str]] = []  # each with the reason

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        if self.skipped:
            say(f"Skipped {len(self.skipped)} unreadable {'file' if len(self.skipped) == 1 else 'files'}.")

    def files(self, paths: list[Path], read: Read[T], title: str) -> Iterator[tuple[Path, T | Failure]]:
        for path, result in zip(paths, self.images(paths, len(paths), read, title), strict=True):
            if isinstance(result, Failure):
                self.skipped.append((path, result.message))
                say(f"Skipped {str(path)!r}: {result.message}")
            yield path, result

    def images(self, images: Iterable[Path | Pixels], count: int, read: Read[T], title: str) -> Iterable[T | Failure]:
        return tqdm(self.run(images, read), title, count, unit="image", mininterval=0.2 if sys.stderr.isatty() else 10)
