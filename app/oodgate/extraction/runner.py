"""Running images through the pipeline while telling the user how it goes."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from oodgate.engine.backends import Backend
from oodgate.engine.runner import Read, Runner
from oodgate.errors import Failure
from oodgate.imaging.decode import Pixels
from oodgate.progress import warn, with_bar


class ProgressRunner(Runner):
    """Shows a progress bar for each run, and names the files that it skips."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self.skipped: list[tuple[Path, str]] = []  # each with the reason

    def close(self) -> None:
        super().close()
        if self.skipped:
            warn(f"Skipped {len(self.skipped)} unreadable {'file' if len(self.skipped) == 1 else 'files'}.")

    def files[T](self, paths: list[Path], read: Read[T], title: str) -> Iterator[tuple[Path, T | Failure]]:
        for path, result in zip(paths, self.images(paths, len(paths), read, title), strict=True):
            if isinstance(result, Failure):
                self.skipped.append((path, result.message))
                warn(f"Skipped {str(path)!r}: {result.message}")
            yield path, result

    def images[T](
        self, images: Iterable[Path | Pixels], count: int, read: Read[T], title: str
    ) -> Iterable[T | Failure]:
        return with_bar(self.run(images, read), title, count)
