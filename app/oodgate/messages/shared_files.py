"""Handing ordinary files to the engine through shared memory, which takes one copy where a socket takes four.

The supervisor makes the memory, and its children inherit it. It has no name in any file system, so images never reach
a disk, and a small /dev/shm does not matter. Only the pages that have been written take any room.
"""

import ctypes
import functools
import mmap
import os

from msgspec import Struct

_SLOT_BYTES = 2**19
_REGION_BYTES = 256 * _SLOT_BYTES
_CLOSE_ON_EXEC = 1
_MOST_MAPPED = 64  # more than there are fronts

Place = tuple[int, int]  # where a file starts and stops in a region


class Region(Struct, frozen=True, array_like=True):
    """One front's part of the memory."""

    descriptor: int
    offset: int

    def mapped(self) -> mmap.mmap:
        return mmap.mmap(self.descriptor, _REGION_BYTES, offset=self.offset)

    def discard(self) -> None:
        with self.mapped() as memory:
            memory.madvise(mmap.MADV_REMOVE)


class SharedMemory:
    def __init__(self) -> None:
        # A Python that was built against an old glibc, as conda's is, has no os.memfd_create.
        self.descriptor = ctypes.CDLL(None).memfd_create(b"oodgate-files", _CLOSE_ON_EXEC)

    def new_region(self) -> Region:
        """Never one that was used before, since the engine may still hold a dead front's jobs."""
        end = os.fstat(self.descriptor).st_size
        os.ftruncate(self.descriptor, end + _REGION_BYTES)
        return Region(self.descriptor, end)


class Slots:
    """A front's side of its region."""

    def __init__(self, region: Region) -> None:
        self.region, self._memory = region, region.mapped()
        self._free = list(range(0, _REGION_BYTES, _SLOT_BYTES))  # the last one freed is the likeliest to be cached

    def put(self, file: memoryview) -> Place | None:
        """None if there is no room for it."""
        if len(file) > _SLOT_BYTES or not self._free:
            return None
        start = self._free.pop()
        self._memory[start : start + len(file)] = file
        return start, start + len(file)

    def free(self, place: Place) -> None:
        self._free.append(place[0])


@functools.lru_cache(_MOST_MAPPED)
def contents(region: Region) -> memoryview:
    """The engine's side."""
    return memoryview(region.mapped())
