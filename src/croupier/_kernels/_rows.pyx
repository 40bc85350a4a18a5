"""The kernels that sort an epoch's positions into rows. Most are plain loops, which need no C."""

from libc.stdint cimport uint8_t, uint16_t, uint32_t

include "guards.pxi"

cdef extern from "pack.h" nogil:
    enum: AHEAD
    void PREFETCH(const void*)
    int64_t cr_pack(
        const int32_t*, const int64_t*, const int64_t*, int64_t, int64_t, int64_t,
        int32_t*, int32_t*,
    )

ctypedef fused code:
    uint8_t
    uint16_t
    uint32_t
ctypedef fused copied:  # which may differ from `integer`
    int32_t
    int64_t


def look_up(const code[::1] codes, Ints items):
    require_within[int64_t](items, 0, codes.shape[0] - 1)
    cdef Py_ssize_t size = items.shape[0], i
    result = np.empty(size, np.int32)
    cdef int32_t[::1] out = result
    with nogil:
        for i in range(size):
            if i + AHEAD < size:
                PREFETCH(&codes[items[i + AHEAD]])
            out[i] = codes[items[i]]
    return result


cdef starts_of(Ints counts):
    result = np.zeros(counts.shape[0], np.int32)
    cdef int32_t[::1] starts = result
    cdef Py_ssize_t kind
    for kind in range(1, counts.shape[0]):
        starts[kind] = starts[kind - 1] + <int32_t>counts[kind - 1]
    return result


def group(Codes codes, int64_t kinds):
    result = np.empty(codes.shape[0], np.int32), counted(codes, kinds)
    cdef int32_t[::1] positions = result[0]
    cdef int32_t[::1] next = starts_of(result[1])
    cdef int32_t place
    cdef Py_ssize_t i
    with nogil:
        for i in range(codes.shape[0]):
            if kinds > 2**14 and i + 2 * AHEAD < codes.shape[0]:  # fewer stay in the cache
                PREFETCH(&next[codes[i + 2 * AHEAD]])
                PREFETCH(&positions[next[codes[i + AHEAD]]])
            place = next[codes[i]]
            next[codes[i]], positions[place] = place + 1, <int32_t>i
    return result


cdef int64_t cut_at(Ints counts, Ints limits, const int64_t* windows, int64_t* ends) noexcept nogil:
    """Where the limits fall from class to class, no other cut makes fewer batches than this one."""
    cdef int64_t batches = 0, end = 0, size = 0, limit = 0, kind, left, taken
    for kind in range(counts.shape[0]):
        if windows != NULL and kind > 0 and windows[kind] != windows[kind - 1]:
            limit = 0
        left = counts[kind]
        while left:
            limit = min(limit, limits[kind])
            if size >= limit:
                batches, size, limit = batches + 1, 0, limits[kind]
            taken = min(left, limit - size)
            size, end, left = size + taken, end + taken, left - taken
            if ends:
                ends[batches] = end
    return batches


def cut(Ints counts, Ints limits, Ints windows=None):
    require(windows is None or windows.shape[0] == counts.shape[0], "a window for each class")
    require(limits.shape[0] == counts.shape[0], "a limit for each class")
    require(checked_sum(counts) <= INT32_MAX, "fewer than 2**31 samples")
    require_within[int64_t](limits, 1, INT64_MAX)
    cdef const int64_t* within = NULL
    if windows is not None:
        within = &windows[0]
    result = np.zeros(1 + cut_at(counts, limits, within, NULL), np.int64)
    cdef int64_t[::1] offsets = result
    with nogil:
        cut_at(counts, limits, within, &offsets[0])
    return result


cdef offsets_in_turn(Ints offsets, Ints rows, int64_t end):
    require_within[int64_t](rows, 0, offsets.shape[0] - 2)
    result = np.zeros(rows.shape[0] + 1, np.int64)
    cdef int64_t[::1] ends = result
    cdef int64_t i, start, stop
    for i in range(rows.shape[0]):
        start, stop = offsets[rows[i]], offsets[rows[i] + 1]
        require(0 <= start <= stop <= end and ends[i] <= INT64_MAX - end, "rows within the values")
        ends[i + 1] = ends[i] + (stop - start)
    return result


cdef void copy_rows(const integer* values, Ints offsets, Ints rows, copied* out) noexcept nogil:
    cdef Py_ssize_t count = rows.shape[0], done = 0, i, at
    for i in range(count):
        if i + 2 * AHEAD < count:
            PREFETCH(&offsets[rows[i + 2 * AHEAD]])
        if i + AHEAD < count:
            PREFETCH(&values[offsets[rows[i + AHEAD]]])
        for at in range(offsets[rows[i]], offsets[rows[i] + 1]):
            out[done] = <copied>values[at]
            done += 1


def fill(Codes slots, Ints offsets, Ints rows, Codes positions, int64_t kinds):
    new_offsets = offsets_in_turn(offsets, rows, slots.shape[0])
    require(new_offsets[rows.shape[0]] == positions.shape[0], "a position for each slot")
    result = np.empty(positions.shape[0], np.int32)
    cdef int32_t[::1] members = result
    copy_rows(&slots[0], offsets, rows, &members[0])
    cdef int32_t[::1] next = starts_of(counted(members, kinds))
    with nogil:
        for i in range(members.shape[0]):
            next[members[i]] += 1
            members[i] = positions[next[members[i]] - 1]
    return result, new_offsets


def gather(Ints values, Ints offsets, Ints rows, Codes members=None):
    cdef int64_t end = values.shape[0], at
    if members is not None:
        require_within[int32_t](members, 0, end - 1)
        end = members.shape[0]
    new_offsets = offsets_in_turn(offsets, rows, end)
    result = np.empty(new_offsets[rows.shape[0]], np.int64)
    cdef int64_t[::1] out = result
    with nogil:
        if members is None:
            copy_rows(&values[0], offsets, rows, &out[0])
        else:
            copy_rows(&members[0], offsets, rows, &out[0])
            for at in range(out.shape[0]):
                if at + AHEAD < out.shape[0]:
                    PREFETCH(&values[out[at + AHEAD]])
                out[at] = values[out[at]]
    return result, new_offsets


cdef int64_t checked_rows(Ints samples, Ints offsets, int64_t top) except -1:
    require(0 < offsets.shape[0] <= INT32_MAX, "fewer than 2**31 rows")
    require(checked_sum(np.diff(offsets)) <= INT32_MAX, "fewer than 2**31 samples")
    require_within[int64_t](offsets, 0, samples.shape[0])
    require_within[int64_t](samples, 0, top - 1)
    return offsets.shape[0] - 1


def count_mates(Ints samples, Ints offsets, Ints later, Ints later_offsets, int64_t top):
    cdef int32_t[::1] homes = np.zeros(top, np.int32)  # the first later row with it, from 1
    cdef int64_t rows = checked_rows(samples, offsets, top)
    cdef int64_t later_rows = checked_rows(later, later_offsets, top)
    # For each home, the last row that had a member of it, and how many.
    cdef int32_t[:, ::1] tallies = np.zeros((later_rows + 1, 2), np.int32)
    result = np.zeros(rows, np.int64), np.zeros(rows, np.int64)
    cdef int64_t[::1] sizes = result[0], pairs = result[1]
    cdef int32_t home, before
    cdef int64_t row, i
    with nogil:
        for row in reversed(range(later_rows)):
            for i in reversed(range(later_offsets[row], later_offsets[row + 1])):
                if i >= AHEAD:
                    PREFETCH(&homes[later[i - AHEAD]])
                homes[later[i]] = <int32_t>row + 1
        for row in range(rows):
            for i in range(offsets[row], offsets[row + 1]):
                if i + AHEAD < samples.shape[0]:
                    PREFETCH(&homes[samples[i + AHEAD]])
                home, homes[samples[i]] = homes[samples[i]], -1  # counted
                sizes[row] += home >= 0
                if home > 0:
                    before = tallies[home, 1] if tallies[home, 0] == row else 0
                    tallies[home, 0], tallies[home, 1] = <int32_t>row, before + 1
                    pairs[row] += before
    return result


def sum_rows(const double[::1] values, Ints offsets):
    require_within[int64_t](offsets, 0, values.shape[0])
    result = np.empty(offsets.shape[0] - 1, np.float64)
    cdef double[::1] out = result
    cdef double total
    cdef int64_t row, i
    with nogil:
        for row in range(out.shape[0]):
            total = 0.0
            for i in range(offsets[row], offsets[row + 1]):
                total += values[i]
            out[row] = total
    return result


def pack(
    Codes positions, Ints lengths, Ints counts, Ints windows, int64_t capacity, int64_t max_size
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
