# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False
"""Binds the kernels of tokens.h. _tokens.pyi says what each function does.

Only reading gives up the GIL. The rest take microseconds, less than getting it back would.
"""

from cpython.bytes cimport PyBytes_AsString, PyBytes_FromStringAndSize
from cpython.exc cimport PyErr_SetFromErrno
from cpython.mem cimport PyMem_Free, PyMem_Malloc

include "guards.pxi"

cdef extern from "tokens.h" nogil:
    ctypedef struct cr_piece:
        int64_t document, start, size, place
    int64_t cr_read_at(int, char*, int64_t, int64_t)
    bint cr_ascends(const int64_t*, int64_t, int64_t)
    bint cr_follow(const int64_t*, int64_t, const int64_t*, int, int64_t*)
    int64_t cr_cut_runs(
        uint64_t, const int64_t*, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t*, cr_piece*
    )

cdef int64_t MAX_SIZE = 2**62
cdef object empty = np.empty, int64 = np.dtype(np.int64)


def read_at(int descriptor, tuple reads not None):
    cdef int64_t size, place, done, total = 0
    for size, place in reads:
        require(0 <= size <= MAX_SIZE - total and 0 <= place <= INT64_MAX - size, "sound reads")
        total += size
    result = PyBytes_FromStringAndSize(NULL, total)
    cdef char* out = PyBytes_AsString(result)
    for size, place in reads:
        require(0 <= size <= total, "reads that stay as they are")
        with nogil:
            done = cr_read_at(descriptor, out, size, place)
        if done < 0:
            PyErr_SetFromErrno(OSError)
        if done < size:
            return None
        out, total = out + size, total - size
    return result


def ascends(Ints values not None, int64_t most):
    return cr_ascends(&values[0], values.shape[0], most)


def follow(Ints rows not None, Ints pointers not None, int shift):
    cdef Py_ssize_t count = rows.shape[0]
    require(count and cr_ascends(&rows[0], count, INT64_MAX), "rows that ascend")
    require(rows[count - 1] - rows[0] < pointers.shape[0], "a pointer for each row")
    require(0 <= shift < 64, "a shift below 64")
    result = empty(count, int64)
    cdef int64_t[::1] out = result
    return result if cr_follow(&rows[0], count, &pointers[0], shift, &out[0]) else None


def cut_runs(
    uint64_t key, Ints offsets not None, int64_t first, int64_t lead, int64_t window,
    int64_t token, int64_t wanted,
):
    cdef int64_t documents = offsets.shape[0] - 1, count
    require(documents > 0 and cr_ascends(&offsets[0], documents + 1, MAX_SIZE), "sound offsets")
    require(0 <= first < MAX_SIZE and 0 <= lead < window <= MAX_SIZE, "a place in a run")
    require(offsets[0] <= token < offsets[documents] and wanted > 0, "tokens to cut")
    cdef int64_t most = min(documents, wanted)
    cdef cr_piece* pieces = <cr_piece*>PyMem_Malloc(
        most * sizeof(cr_piece) + min(documents, window) * sizeof(int64_t)
    )
    if not pieces:
        raise MemoryError
    try:
        count = cr_cut_runs(
            key, &offsets[0], documents, first + lead, window, token, wanted,
            <int64_t*>(pieces + most), pieces,
        )
        return [(first + it.document, it.start, it.size, it.place) for it in pieces[:count]]
    finally:
        PyMem_Free(pieces)


def count_up(list pieces not None, Py_ssize_t total):
    result = empty(total, int64)
    cdef int64_t[::1] out = result
    cdef int64_t* at = &out[0]
    cdef Py_ssize_t i, size
    for _, _, size, _ in pieces:
        require(0 <= size <= total, "pieces that sum to the total")
        for i in range(size):
            at[i] = i
        at, total = at + size, total - size
    require(total == 0, "pieces that sum to the total")
    return result


def stretches(list pieces not None, int64_t start, uint64_t width, uint64_t origin):
    cdef list found = []
    cdef int64_t size, token
    cdef uint64_t place, first = 0, stop = 0
    for _, _, size, token in pieces:
        place = origin + (<uint64_t>token - start) * width
        if place != stop:
            if stop != first:
                found.append((stop - first, first))
            first = place
        stop = place + size * width
    found.append((stop - first, first))
    return found
