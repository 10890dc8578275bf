"""The bookkeeping of `predict_many`: order, lazy reading, and what an error does to the rest."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from oodgate_client.calls import ImageLike
from oodgate_client.errors import OodgateError
from oodgate_client.replies import Prediction


class Many:
    def __init__(self, images: Iterable[ImageLike], concurrency: int, *, return_exceptions: bool) -> None:
        if isinstance(images, str | bytes | os.PathLike):
            raise TypeError("predict_many takes several images. Use predict for one.")
        if concurrency < 1:
            raise ValueError("concurrency must be at least 1.")
        self.results: dict[int, Prediction | OodgateError] = {}
        self._numbered, self._return_exceptions = enumerate(images), return_exceptions
        self._lock, self._stopped = threading.Lock(), False

    def __iter__(self) -> Iterator[tuple[int, ImageLike]]:
        """Each worker iterates for itself, and each image goes to one of them."""
        return iter(self._take, None)

    @contextmanager
    def attempt(self, index: int) -> Iterator[None]:
        try:
            yield
        except OodgateError as error:
            if not self._return_exceptions:
                raise
            self.results[index] = error

    def stop(self) -> None:
        self._stopped = True

    def in_order(self) -> list[Any]:
        return [self.results[index] for index in range(len(self.results))]

    def _take(self) -> tuple[int, ImageLike] | None:
        with self._lock:
            return None if self._stopped else next(self._numbered, None)
