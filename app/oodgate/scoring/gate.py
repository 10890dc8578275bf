"""A bundle in this process."""

import functools
import os
import threading
import weakref
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, Self

from oodgate.bundle.reader import Bundle
from oodgate.engine.backends import Needs
from oodgate.engine.devices import resolve_device
from oodgate.engine.runner import Runner
from oodgate.engine.selection import checked_engine
from oodgate.errors import BundleError, OptionError, own_errors
from oodgate.options import AnyPath, GateOptions, PredictOptions, checked
from oodgate.predictions.judge import Judge
from oodgate.predictions.replies import ErrorReply, Prediction, or_raise
from oodgate.scoring.sources import ImageLike, source_of
from oodgate.settings import DEFAULT_TOP


class _Recipe(NamedTuple):
    """Another process loads the same gate from this."""

    folder: Path
    bundle_id: str
    device: str
    bf16: bool


class _Running:
    """A loaded gate. Its threads and decoder processes end when it is dropped, or when Python exits."""

    def __init__(self, bundle: Bundle, recipe: _Recipe) -> None:
        def load() -> Any:
            device = resolve_device(recipe.device, bundle.manifest.form)
            return checked_engine(bundle, Needs(device=device, serving=True, bf16=recipe.bf16))

        # A new thread keeps torch's per-thread state apart from the caller's. After a fork, that state would hang.
        with ThreadPoolExecutor(1) as thread:
            engine = thread.submit(load).result()
        self.judge, self.reader = Judge(bundle), functools.cache(engine.reader)
        self.pid, self.runner = os.getpid(), Runner(engine.backend)
        self.close = weakref.finalize(self, _close, self.runner, self.pid)


class Gate:
    """Gives the server's predictions, from any number of threads. Make one with `Gate.load`."""

    def __init__(self, recipe: _Recipe, running: _Running | None = None) -> None:
        self._recipe, self._running = recipe, running

    @classmethod
    def load(cls, path: AnyPath | None = None, *, device: str | None = None, bf16: bool | None = None) -> Self:
        """Opens a bundle, or the default one, and checks that its threshold holds on this machine."""
        given: dict[str, Any] = {"bundle": path, "device": device, "bf16": bf16}
        with own_errors():
            options = checked(GateOptions, **{name: value for name, value in given.items() if value is not None})
            bundle = Bundle.open(options.bundle)
            recipe = _Recipe(bundle.path.absolute(), bundle.manifest.id, options.device, options.bf16)
            return cls(recipe, _Running(bundle, recipe))

    def predict(
        self,
        image: ImageLike,
        *,
        top: int = DEFAULT_TOP,
        false_alarm_rate: float | None = None,
        error_rate: float | None = None,
    ) -> Prediction:
        """Raises a RefusalError if the image cannot be read. The options are those of `POST /predict`."""
        (reply,) = self.predict_many([image], top=top, false_alarm_rate=false_alarm_rate, error_rate=error_rate)
        return or_raise(reply)

    def predict_many(
        self,
        images: Iterable[ImageLike],
        *,
        top: int = DEFAULT_TOP,
        false_alarm_rate: float | None = None,
        error_rate: float | None = None,
    ) -> Iterator[Prediction | ErrorReply]:
        """Yields a reply for each image in order, reading only a few batches ahead. A bad image gets an ErrorReply."""
        if isinstance(images, str | bytes | os.PathLike) or getattr(images, "ndim", None) in (2, 3):
            raise OptionError("This is one image or path. Give a list of them, or call predict.", "images")
        asked = checked(PredictOptions, top=top, false_alarm_rate=false_alarm_rate, error_rate=error_rate)
        running = self._running if self._running and self._running.pid == os.getpid() else _in_worker(self._recipe)
        terms = running.judge.terms_for(asked.false_alarm_rate, asked.error_rate)
        sources = (source_of(image, running.judge.manifest.preprocessing) for image in images)
        outcomes = running.runner.run(sources, running.reader(asked.top))
        return (running.judge.reply(outcome, terms) for outcome in outcomes)

    def close(self) -> None:
        """Ends the gate's threads and processes now, and not when it is dropped."""
        if self._running:
            self._running.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._recipe,)  # a copy loads at its first use, since a pool hangs if unpickling fails


_loading = threading.Lock()
_copies: dict[tuple[int, _Recipe], _Running] = {}


def _in_worker(recipe: _Recipe) -> _Running:
    """Loads once in each process, however many pickled or forked copies of a gate arrive there."""
    key = os.getpid(), recipe
    with _loading, own_errors():
        if key not in _copies:
            bundle = Bundle.open(recipe.folder)
            if bundle.manifest.id != recipe.bundle_id:
                raise BundleError(f"The bundle in {recipe.folder} has been replaced since this gate was loaded.")
            _copies[key] = _Running(bundle, recipe)
        return _copies[key]


def _close(runner: Runner, pid: int) -> None:
    if pid == os.getpid():  # a fork has none of the threads
        runner.close()
