# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""Binds the kernels of rows.h. _rows.pyi says what each function does."""

include "guards.pxi"

cdef extern from "rows.h" nogil:
    void cr_look_up(const unsigned char*, int, const int64_t*, int64_t, int32_t*)
    void cr_group(const int32_t*, int64_t, int64_t*, int64_t*, int64_t, int32_t*)
    int64_t cr_cut(const int64_t*, const int64_t*, const int64_t*, int64_t, int64_t*)
    void cr_gather(
        const int64_t*, const int32_t*, const int64_t*, const int64_t*, int64_t, int64_t*
    )
    ctypedef struct cr_tally:
        pass
    void cr_find_homes(const int64_t*, const int64_t*, int64_t, int32_t*)
    void cr_count_mates(
        const int64_t*, const int64_t*, int64_t, int32_t*, cr_tally*, int64_t*, int64_t*
    )
    void cr_sum_rows(const double*, const int64_t*, int64_t, double*)
    int64_t cr_pack(
        const int32_t*, const int64_t*, const int64_t*, int64_t, int64_t, int64_t,
        int32_t*, int32_t*,
    )


def look_up(codes, Ints items not None):
    require(codes.dtype in (np.uint8, np.uint16, np.uint32), "unsigned codes")
    cdef const unsigned char[::1] table = codes.view(np.uint8)
    cdef int width = codes.itemsize
    require_within[int64_t](items, 0, table.shape[0] // width - 1)
    result = np.empty(items.shape[0], np.int32)
    cdef int32_t[::1] out = result
    with nogil:
        cr_look_up(&table[0], width, &items[0], items.shape[0], &out[0])
    return result


def group(const int32_t[::1] codes not None, int64_t kinds):
    require(codes.shape[0] <= INT32_MAX and kinds >= 0, "fewer than 2**31 codes")
    require_within[int32_t](codes, 0, kinds - 1)
    result = np.empty(codes.shape[0], np.int32), np.zeros(kinds, np.int64)
    cdef int32_t[::1] positions = result[0]
    cdef int64_t[::1] counts = result[1], spare = np.empty(kinds, np.int64)
    with nogil:
        cr_group(&codes[0], codes.shape[0], &counts[0], &spare[0], kinds, &positions[0])
    return result


def cut(Ints counts not None, Ints limits not None, Ints windows=None):
    cdef const int64_t* within = NULL
    cdef Py_ssize_t kinds = counts.shape[0]
    if windows is not None:
        require(windows.shape[0] == kinds, "a window for each class")
        within = &windows[0]
    require(limits.shape[0] == kinds, "a limit for each class")
    require(checked_sum(counts) <= INT32_MAX, "fewer than 2**31 samples")
    require_within[int64_t](limits, 1, INT64_MAX)
    result = np.zeros(1 + cr_cut(&counts[0], &limits[0], within, kinds, NULL), np.int64)
    cdef int64_t[::1] offsets = result
    with nogil:
        cr_cut(&counts[0], &limits[0], within, kinds, &offsets[1])
    return result


def gather(
    Ints values not None, Ints offsets not None, Ints rows not None,
    const int32_t[::1] members=None,
):
    cdef const int32_t* through = NULL
    cdef int64_t end = values.shape[0], start, stop
    if members is not None:
        require_within[int32_t](members, 0, end - 1)
        through, end = &members[0], members.shape[0]
    require_within[int64_t](rows, 0, offsets.shape[0] - 2)
    new_offsets = np.zeros(rows.shape[0] + 1, np.int64)
    cdef int64_t[::1] ends = new_offsets
    cdef Py_ssize_t i
    for i in range(rows.shape[0]):
        start, stop = offsets[rows[i]], offsets[rows[i] + 1]
        require(0 <= start <= stop <= end and ends[i] <= INT64_MAX - end, "rows within the values")
        ends[i + 1] = ends[i] + (stop - start)
    result = np.empty(ends[rows.shape[0]], np.int64)
    cdef int64_t[::1] out = result
    with nogil:
        cr_gather(&values[0], through, &offsets[0], &rows[0], rows.shape[0], &out[0])
    return result, new_offsets


cdef int64_t checked_rows(Ints samples, Ints offsets, int64_t top) except -1:
    require(0 < offsets.shape[0] <= INT32_MAX, "fewer than 2**31 rows")
    require(checked_sum(np.diff(offsets)) <= INT32_MAX, "fewer than 2**31 samples")
    require_within[int64_t](offsets, 0, samples.shape[0])
    require_within[int64_t](samples, 0, top - 1)
    return offsets.shape[0] - 1


def count_mates(
    Ints samples not None, Ints offsets not None, Ints later not None, Ints later_offsets not None,
    int64_t top,
):
    cdef int32_t[::1] homes = np.zeros(top, np.int32)
    cdef int64_t rows = checked_rows(samples, offsets, top)
    cdef int64_t later_rows = checked_rows(later, later_offsets, top)
    cdef int32_t[:, ::1] tallies = np.zeros((later_rows + 1, 2), np.int32)
    result = np.empty(rows, np.int64), np.empty(rows, np.int64)
    cdef int64_t[::1] sizes = result[0], pairs = result[1]
    with nogil:
        cr_find_homes(&later[0], &later_offsets[0], later_rows, &homes[0])
        cr_count_mates(
            &samples[0], &offsets[0], rows, &homes[0], <cr_tally*>&tallies[0, 0],
            &sizes[0], &pairs[0],
        )
    return result


def sum_rows(const double[::1] values not None, Ints offsets not None):
    require_within[int64_t](offsets, 0, values.shape[0])
    result = np.empty(offsets.shape[0] - 1, np.float64)
    cdef double[::1] out = result
    with nogil:
        cr_sum_rows(&values[0], &offsets[0], out.shape[0], &out[0])
    return result


def pack(
    const int32_t[::1] positions not None, Ints lengths not None, Ints counts not None,
    Ints windows not None, int64_t capacity, int64_t max_size,
):
    cdef Py_ssize_t size = positions.shape[0], kinds = counts.shape[0]
    require(lengths.shape[0] == windows.shape[0] == kinds <= INT32_MAX, "matching classes")
    require(checked_sum(counts) == size <= INT32_MAX, "a position for each sample")
    require(0 < capacity <= 2**62 and max_size > 0, "a capacity and a size above 0")
    require_within[int64_t](lengths, 0, 2**62)
    result = np.empty(size, np.int32), np.empty(size, np.int32)
    cdef int32_t[::1] members = result[0], sizes = result[1]
    cdef int64_t first = 0, end, done = 0, packs = 0, made = 0, samples
    with nogil:
        while first < kinds and made >= 0:
            end, samples = first + 1, counts[first]
            while (
                end < kinds and windows[end] == windows[first] and lengths[end] < lengths[end - 1]
            ):
                end, samples = end + 1, samples + counts[end]
            made = cr_pack(
                &positions[done], &lengths[first], &counts[first], end - first,
                capacity, max_size, &members[done], &sizes[packs],
            )
            first, done, packs = end, done + samples, packs + made
    if made < 0:
        raise MemoryError
    return result[0], result[1][:packs].copy()
