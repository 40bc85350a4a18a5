"""The kernels that fill one pack after another, under several limits."""

include "guards.pxi"

cdef extern from "packs.h" nogil:
    enum: CR_MOST_LIMITS
    ctypedef struct cr_classes:
        const int64_t* needs
        const int64_t* capacities
        int64_t kinds, limits
    int64_t cr_pack_in_turn(cr_classes, const int32_t*, int64_t, int32_t*)
    int64_t cr_pack_tightly(cr_classes, const int64_t*, int32_t, int32_t*, int32_t*)
    int64_t cr_pack_loosely(
        cr_classes, const int64_t*, int32_t, const int32_t*, int64_t, int32_t*, int32_t*
    )


cdef cr_classes checked(Ints needs, Ints capacities) except *:
    cdef int64_t limits = capacities.shape[0]
    require(0 < limits <= CR_MOST_LIMITS, "a few capacities")
    require(needs.shape[0] % limits == 0 and needs.shape[0] // limits < INT32_MAX, "rows of needs")
    require_within[int64_t](capacities, 1, 2**62)
    require_within[int64_t](needs, 0, 2**62)
    return cr_classes(&needs[0], &capacities[0], needs.shape[0] // limits, limits)


def pack_in_turn(Ints needs, Ints capacities, Codes sequence):
    cdef cr_classes classes = checked(needs, capacities)
    require(sequence.shape[0] <= INT32_MAX, "fewer than 2**31 samples")
    require_within[int32_t](sequence, 0, classes.kinds - 1)
    result = np.empty(sequence.shape[0], np.int32)
    cdef int32_t[::1] sizes = result
    cdef int64_t packs
    with nogil:
        packs = cr_pack_in_turn(classes, &sequence[0], sequence.shape[0], &sizes[0])
    return result[:packs].copy()


def pack_tightly(Ints needs, Ints capacities, Ints counts, Ints edges):
    return by_window(checked(needs, capacities), counts, edges, None, None)


def pack_loosely(Ints needs, Ints capacities, Codes sequence, Ints edges, Ints wanted):
    cdef cr_classes classes = checked(needs, capacities)
    require(wanted.shape[0] == edges.shape[0] - 1, "a number of packs for each window")
    require_within[int64_t](wanted, 0, INT32_MAX)
    return by_window(classes, counted(sequence, classes.kinds), edges, sequence, wanted)


cdef by_window(cr_classes classes, Ints counts, Ints edges, Codes sequence, Ints wanted):
    cdef int64_t size = checked_sum(counts), last = edges.shape[0] - 1
    require(counts.shape[0] == classes.kinds and size <= INT32_MAX, "a count for each class")
    require_within[int64_t](counts, 1, INT32_MAX)
    require(last >= 0 and edges[0] == 0 and edges[last] == classes.kinds, "windows of all classes")
    require_within[int64_t](edges, 0, classes.kinds)
    require_within[int64_t](np.diff(edges), 1, INT32_MAX)
    result = np.empty(size, np.int32), np.empty(size, np.int32)
    cdef int32_t[::1] slots = result[0], sizes = result[1]
    cdef int64_t window, first, stop, samples, made, done = 0, packs = 0
    cdef cr_classes own = classes
    for window in range(last):
        first, stop = edges[window], edges[window + 1]
        own.needs, own.kinds = classes.needs + first * classes.limits, stop - first
        samples = checked_sum(counts[first:stop])
        if sequence is None:
            with nogil:
                made = cr_pack_tightly(own, &counts[first], first, &slots[done], &sizes[packs])
        else:
            require_within[int32_t](sequence[done : done + samples], first, stop - 1)
            with nogil:
                made = cr_pack_loosely(
                    own, &counts[first], first, &sequence[done], wanted[window],
                    &slots[done], &sizes[packs],
                )
        if made < 0:
            raise MemoryError
        done, packs = done + samples, packs + made
    return result[0], result[1][:packs].copy()
