"""The kernels that share a step's samples out."""

include "guards.pxi"

cdef extern from "shares.h" nogil:
    ctypedef struct cr_task:
        const int64_t* costs
        const int64_t* lengths
        int64_t size, parts, least, most, budget
    bint cr_even(cr_task, int32_t*)
    bint cr_cut_evenly(cr_task, const int64_t*, int64_t*)


cdef cr_task checked_task(Ints costs, int64_t parts, int64_t least) except *:
    cdef int64_t size = costs.shape[0]
    require(size <= INT32_MAX, "fewer than 2**31 samples")
    require(parts > 0 and 0 < least <= size // parts, "enough samples for every part")
    require_within[int64_t](costs, 0, (<int64_t>1 << 62) // size)
    return cr_task(&costs[0], NULL, size, parts, least, size, 0)


cdef int run(cr_task task, int32_t* homes) except -1 nogil:
    if not cr_even(task, homes):
        raise MemoryError
    return 0


def even_rows(Ints costs, Ints offsets, int64_t parts):
    cdef cr_task task = checked_task(costs, parts, 1)
    cdef Py_ssize_t rows = offsets.shape[0] - 1, row, i
    require(rows > 0 and offsets[0] == 0 and offsets[rows] == task.size, "rows of all the samples")
    require_within[int64_t](offsets, 0, task.size)
    for row in range(rows):
        require(offsets[row + 1] - offsets[row] >= parts, "enough samples for every part")
    result = np.empty(task.size, np.int32)
    cdef int32_t[::1] homes = result
    with nogil:
        for row in range(rows):
            task.costs, task.size = &costs[offsets[row]], offsets[row + 1] - offsets[row]
            task.least, task.most = task.size // parts, (task.size + parts - 1) // parts
            run(task, &homes[offsets[row]])
            for i in range(offsets[row], offsets[row + 1]):
                homes[i] += row * parts
    return result


def even(Ints costs, int64_t parts, int64_t least):
    cdef cr_task task = checked_task(costs, parts, least)
    result = np.empty(task.size, np.int32)
    cdef int32_t[::1] homes = result
    with nogil:
        run(task, &homes[0])
    return result


def even_within(Ints costs, int64_t parts, int64_t least, Ints lengths, int64_t most, Codes start):
    cdef cr_task task = checked_task(costs, parts, least)
    require(lengths.shape[0] == start.shape[0] == task.size, "a length and a part for each sample")
    require(most <= 2**61, "a budget of at most 2**61")
    require_within[int64_t](lengths, 0, most)
    require_within[int32_t](start, 0, parts - 1)
    require(np.bincount(start, minlength=parts).min() >= least, "a start with no part too small")
    cdef int64_t[::1] filled = np.zeros(parts, np.int64)
    for i in range(task.size):
        filled[start[i]] += lengths[i]
        require(filled[start[i]] <= most, "a start within the budget")
    task.lengths, task.budget = &lengths[0], most
    result = np.array(start)
    cdef int32_t[::1] homes = result
    with nogil:
        run(task, &homes[0])
    return result


def cut_evenly(Ints costs, Ints limits, int64_t parts, int64_t least):
    cdef cr_task task = checked_task(costs, parts, least)
    require(limits.shape[0] == task.size, "a limit for each sample")
    require_within[int64_t](limits, least, INT64_MAX)
    result = np.zeros(parts + 1, np.int64)
    cdef int64_t[::1] offsets = result
    cdef bint fits
    with nogil:
        fits = cr_cut_evenly(task, &limits[0], &offsets[1])
    require(fits, "as many parts as the limits take")
    return result
