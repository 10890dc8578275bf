"""Handing ordinary files to the engine through shared memory, which takes one copy where a socket takes four.

The supervisor makes the memory, and its children inherit it. It has no name in any file system, so images never reach
a disk, and a small /dev/shm does not matter. Only the pages that have been written take any room.
"""

import ctypes
import functools
import mmap
import os
from collections import defaultdict

from msgspec import Struct

_SLOT_STEP_BYTES, _LARGEST_SLOT_BYTES = 2**15, 2**19
_REGION_BYTES = 2**27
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
    """A front's side of its region, which is cut into slots of whichever sizes its files need."""

    def __init__(self, region: Region) -> None:
        self.region, self._memory = region, region.mapped()
        self._free: defaultdict[int, list[int]] = defaultdict(list)  # starts, by the slot's size
        self._uncut, self._in_use = 0, 0

    def put(self, file: memoryview) -> Place | None:
        """Returns None if there is no room for it."""
        size = _slot_size(len(file))
        if self._free[size]:
            start = self._free[size].pop()  # the last one freed is the likeliest to be cached
        elif size <= _LARGEST_SLOT_BYTES and self._uncut + size <= _REGION_BYTES:
            start, self._uncut = self._uncut, self._uncut + size
        else:
            return None
        self._memory[start : start + len(file)] = file
        self._in_use += 1
        return start, start + len(file)

    def free(self, place: Place) -> None:
        start, stop = place
        self._free[_slot_size(stop - start)].append(start)
        self._in_use -= 1
        if not self._in_use:  # later files may be of other sizes
            self._free.clear()
            self._uncut = 0


def _slot_size(file_size: int) -> int:
    return (file_size // _SLOT_STEP_BYTES + 1) * _SLOT_STEP_BYTES


@functools.lru_cache(_MOST_MAPPED)
def contents(region: Region) -> memoryview:
    """The engine's side."""
    return memoryview(region.mapped())
