"""Doing a large request's work a little at a time, so that the event loop serves others in between."""

import asyncio
import time
from collections.abc import Callable, Iterable

_TURN_SECONDS = 0.002


async def map_in_turns[T, Result](function: Callable[[T], Result], items: Iterable[T]) -> list[Result]:
    results = []
    turn_ends = time.monotonic() + _TURN_SECONDS
    for item in items:
        if time.monotonic() > turn_ends:
            await asyncio.sleep(0)
            turn_ends = time.monotonic() + _TURN_SECONDS
        results.append(function(item))
    return results
