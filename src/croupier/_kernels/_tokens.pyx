# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False
"""Binds the kernels of tokens.h. _tokens.pyi says what each function does.

Only reading gives up the GIL. The rest take mere microseconds.
"""

from cpython.bytes cimport PyBytes_AsString, PyBytes_FromStringAndSize
from cpython.exc cimport PyErr_SetFromErrno, PyErr_SetFromErrnoWithFilenameObject
from cpython.mem cimport PyMem_Free, PyMem_Malloc

include "guards.pxi"

cdef extern from "tokens.h" nogil:
    ctypedef struct cr_piece:
        int64_t document, start, size, place
    ctypedef struct cr_read:
        int64_t size, place
    int cr_read_at(int, const cr_read*, int64_t, uint64_t, char*)
    int cr_stamp(int, uint64_t*)
    void cr_count_up(int64_t*, int64_t)
    void cr_restart(const int64_t*, int64_t, int64_t, int64_t*)
    void cr_label(const int64_t*, const char*, int64_t, int64_t*)
    bint cr_ascends(const int64_t*, int64_t, int64_t)
    bint cr_follow(const int64_t*, int64_t, const int64_t*, int, int64_t*)
    int64_t cr_cut_runs(
        uint64_t, const int64_t*, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t*, cr_piece*
    )

cdef int64_t MAX_SIZE = 2**62
cdef object empty = np.empty, int64 = np.dtype(np.int64)


cdef void* allocate(size_t size) except NULL:
    cdef void* memory = PyMem_Malloc(size)
    if not memory:
        raise MemoryError
    return memory


def stamp_of(int descriptor):
    cdef uint64_t stamp
    if cr_stamp(descriptor, &stamp):
        PyErr_SetFromErrno(OSError)
    return stamp


def read_at(int descriptor, tuple reads not None, uint64_t stamp, path):
    cdef int64_t size, place, i, total = 0, count = len(reads)
    cdef int outcome
    cdef char* out
    cdef cr_read* listed = <cr_read*>allocate(count * sizeof(cr_read))
    try:
        for i in range(count):
            size, place = reads[i]
            require(0 <= size <= MAX_SIZE - total and 0 <= place <= INT64_MAX - size, "sound reads")
            listed[i].size, listed[i].place, total = size, place, total + size
        result = PyBytes_FromStringAndSize(NULL, total)
        out = PyBytes_AsString(result)
        with nogil:
            outcome = cr_read_at(descriptor, listed, count, stamp, out)
        if outcome < 0:
            PyErr_SetFromErrnoWithFilenameObject(OSError, path)
        return result if outcome else None
    finally:
        PyMem_Free(listed)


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
    cdef cr_piece* pieces = <cr_piece*>allocate(
        most * sizeof(cr_piece) + min(documents, window) * sizeof(int64_t)
    )
    try:
        count = cr_cut_runs(
            key, &offsets[0], documents, first + lead, window, token, wanted,
            <int64_t*>(pieces + most), pieces,
        )
        return [(first + it.document, it.start, it.size, it.place) for it in pieces[:count]]
    finally:
        PyMem_Free(pieces)


def count_up(list pieces not None, Ints tokens not None, eos):
    cdef Py_ssize_t total = tokens.shape[0]
    result = empty(total, int64)
    cdef int64_t[::1] out = result
    cdef int64_t* at = &out[0]
    cdef Py_ssize_t size
    for _, _, size, _ in pieces:
        require(0 <= size <= total, "pieces that sum to the total")
        cr_count_up(at, size)
        at, total = at + size, total - size
    require(total == 0, "pieces that sum to the total")
    if eos is not None:
        cr_restart(&tokens[0], tokens.shape[0], eos, &out[0])
    return result


def label(Ints tokens not None, bytes flags not None):
    require(len(flags) == tokens.shape[0], "a flag for each token")
    result = empty(tokens.shape[0], int64)
    cdef int64_t[::1] out = result
    cr_label(&tokens[0], PyBytes_AsString(flags), tokens.shape[0], &out[0])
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
