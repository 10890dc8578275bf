"""`oodgate review`."""

import contextlib
import itertools
import os
import re
import secrets
import socket
import sys
import webbrowser
from collections.abc import Iterator
from pathlib import Path

from oodgate.bundle.reader import Bundle
from oodgate.bundle.writer import check_destination
from oodgate.datasets.answers_file import absolute
from oodgate.options import ReviewOptions
from oodgate.progress import say
from oodgate.reviewing.export import export
from oodgate.reviewing.for_calibration import ForCalibration
from oodgate.reviewing.for_teaching import ForTeaching
from oodgate.reviewing.interview import Interview

_LOOPBACK = "127.0.0.1"


def review(options: ReviewOptions) -> Iterator[str]:
    """Yields the lines to print. After the page's address, it serves the page until it is interrupted."""
    bundle = Bundle.open(options.bundle)
    teaches = options.purpose == "teaching" or options.export
    if options.out and Path(options.out).exists():
        check_destination(Path(options.out), force=False)
    interview = ForTeaching(bundle, options) if teaches else ForCalibration(bundle, options)
    if options.export:
        yield export(interview, Path(options.export))
    elif options.next:
        yield from (_as_given(interview.seen.paths[row], options) for row in interview.questions(options.next).rows)
    else:
        yield from _serve(interview, Path(options.out or _free_name(options)))


def _as_given(path: Path, options: ReviewOptions) -> str:
    folder = absolute(Path(options.images))
    return str(Path(options.images) / path.relative_to(folder) if path.is_relative_to(folder) else path)


def _free_name(options: ReviewOptions) -> Path:
    old = re.sub(r"-(taught|calibrated)(-\d+)?$", "", absolute(Path(options.bundle)).name)
    stem = f"{old}-{'taught' if options.purpose == 'teaching' else 'calibrated'}"
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(path for name in names if not (path := Path(options.answers).parent / name).exists())


def _serve(interview: Interview, out: Path) -> Iterator[str]:
    import uvicorn  # `--next` need not wait for these

    from oodgate.reviewing.routes import review_app

    token = secrets.token_urlsafe(16)
    server = uvicorn.Server(uvicorn.Config(review_app(interview, token, out), log_level="warning", ws="none"))
    with socket.create_server((_LOOPBACK, interview.options.port)) as listener, contextlib.suppress(KeyboardInterrupt):
        address = f"http://{_LOOPBACK}:{listener.getsockname()[1]}/?token={token}"
        say(f"Answers are saved in {interview.options.answers} as you go. Ctrl+C ends the review. Open:")
        yield address
        if sys.stdout.isatty() and os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}:
            webbrowser.open(address)
        server.run([listener])
