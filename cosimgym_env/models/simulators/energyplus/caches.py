"""Keeps EnergyPlus's caches of air and fluid properties out of the memory of a waiting checkpoint.

They are hash tables of over 100 MB. A simulated day changes about 2 MB of them, but spread over half of their
pages, and a fork pays for whole pages. So a checkpoint holds a copy that it shares with its neighbours, and
the words that have changed since. Every bit comes back, so nothing need be known of what the tables mean.

This is part of the program simulator.py, and does not import the package.
"""

import ctypes
import mmap
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LARGE = 8 * 2**20  # bytes
_HEADER = 16  # the bytes that glibc puts before an allocation. The last 8 are its size, with flags.
_HAS_OWN_MAPPING = 2  # one of those flags
#: A new copy is made once the changes take this share of its size, since applying them takes time.
_MOST_CHANGES = 0.6
#: The bytes that are worked on at a time: a huge page, which fits in a core's cache.
_BLOCK = 2**21
_MOST_THREADS = 4
_MADV_WIPEONFORK, _MADV_KEEPONFORK = 18, 19

_libc = ctypes.CDLL(None)
_libc.malloc_usable_size.argtypes, _libc.malloc_usable_size.restype = [ctypes.c_void_p], ctypes.c_size_t
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]

Words = NDArray[np.uint64]


class Cache:
    """Whole pages that only EnergyPlus uses. It must not run between `release` and `restore`."""

    def __init__(self, address: int, size: int) -> None:
        self._words = _words_at(address, size)
        self._copy: Words | None = None
        # Blocks end where huge pages do, so that no two threads fill the same page.
        edges = [0, *range(-address % _BLOCK // 8 or _BLOCK // 8, size // 8, _BLOCK // 8), size // 8]
        self._blocks = [slice(*ends) for ends in pairwise(edges)]
        #: For each block, the places in it and their new values, from each `record` since the copy.
        self._changes: list[list[tuple[NDArray[np.uint32], Words]]] = []
        self._changed_bytes = 0
        #: The copy with the changes applied. Only a process that goes on recording has it.
        self._recorded: Words | None = None

    def record(self) -> None:
        """Note the present content, which forks made now can release and restore."""
        if self._copy is None or self._changed_bytes > _MOST_CHANGES * self._words.nbytes:
            self._copy, self._recorded = _allocate(self._words.nbytes), None
            self._changes, self._changed_bytes = [[] for _ in self._blocks], 0
            self._copy[:] = self._words
            return
        if self._recorded is None:
            self._recorded = _allocate(self._words.nbytes)
            self._for_each_block(partial(self._write_block, self._recorded))
        self._changed_bytes += sum(self._for_each_block(partial(self._record_block, self._recorded)))

    def leave_out_of_forks(self, is_left_out: bool) -> None:
        """Pages that a fork has had are slow at their next write, even if it has released them."""
        for words in (self._words, self._recorded):
            if words is not None:
                _advise(words, _MADV_WIPEONFORK if is_left_out else _MADV_KEEPONFORK)

    def release(self) -> None:
        self._recorded = None
        _advise(self._words, mmap.MADV_DONTNEED)

    def restore(self) -> None:
        _advise(self._words, mmap.MADV_HUGEPAGE)  # these fill three times as fast
        self._for_each_block(partial(self._write_block, self._words))

    def _record_block(self, recorded: Words, number: int) -> int:
        """Gives the bytes that the changes take."""
        words, before = self._words[self._blocks[number]], recorded[self._blocks[number]]
        places = np.flatnonzero(words != before)
        before[places] = values = words[places]
        self._changes[number].append((places.astype(np.uint32), values))
        return sum(each.nbytes for each in self._changes[number][-1])

    def _write_block(self, words: Words, number: int) -> None:
        assert self._copy is not None
        block = words[self._blocks[number]]
        block[:] = self._copy[self._blocks[number]]
        for places, values in self._changes[number]:
            block[places.astype(np.intp)] = values  # NumPy is much slower with other indices

    def _for_each_block(self, work: Callable[[int], Any]) -> list[Any]:
        """The threads have ended when it returns, so the process can be forked."""
        with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_THREADS)) as threads:
            return list(threads.map(work, range(len(self._blocks))))


def find_caches(state: int) -> list[Cache]:
    """The large allocations that EnergyPlus's state, at this address, points to. They last as long as it."""
    lines = map(str.split, Path("/proc/self/maps").read_text().splitlines())
    anonymous = [
        [int(end, 16) for end in each[0].split("-")] for each in lines if each[1:2] + each[5:] == ["rw-p"]
    ]
    caches = []
    for pointer in _words_at(state, _libc.malloc_usable_size(state)).tolist():
        start = pointer - _HEADER
        if start % mmap.PAGESIZE == 0 and any(low <= start < high for low, high in anonymous):
            pages, flags = divmod(int(_words_at(start, _HEADER)[1]), mmap.PAGESIZE)
            if flags == _HAS_OWN_MAPPING and pages * mmap.PAGESIZE >= _LARGE:
                caches.append(Cache(start, pages * mmap.PAGESIZE))
    return caches


def _allocate(size: int) -> Words:
    """An array outside the heap, so that freeing it gives its pages back to the system."""
    pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    words = np.frombuffer(pages, np.uint64)
    _advise(words, mmap.MADV_HUGEPAGE)
    return words


def _advise(words: Words, advice: int) -> None:
    """A kernel that declines costs memory or time, and changes no content."""
    _libc.madvise(words.ctypes.data, words.nbytes, advice)


def _words_at(address: int, size: int) -> Words:
    return np.ctypeslib.as_array((ctypes.c_uint64 * (size // 8)).from_address(address))
