"""The kernels that choose batch-mates and padded lengths."""

include "guards.pxi"

cdef extern from "distinct.h" nogil:
    ctypedef struct cr_keyed:
        const int32_t* keys
        int64_t size, width, kinds
    ctypedef struct cr_key: pass
    void cr_count_keys(cr_keyed, cr_key*)
    bint cr_keep_apart(cr_keyed, cr_key*, int64_t, int64_t, bint, int64_t, int32_t*, int32_t*)

cdef extern from "edges.h" nogil:
    void cr_price_edges(
        const int64_t*, const int64_t*, int64_t, int64_t, bint, int64_t*, int64_t*, int64_t*,
        int64_t*,
    )

ctypedef const int32_t[:, ::1] Keys


cdef cr_keyed checked_keys(Keys keys, int64_t kinds) except *:
    require(0 < keys.shape[0] * keys.shape[1] <= INT32_MAX, "from 1 to 2**31 - 1 keys")
    require(kinds > 0, "a kind of key or more")
    require_within[int32_t](np.ravel(keys), 0, kinds - 1)
    return cr_keyed(&keys[0, 0], keys.shape[0], keys.shape[1], kinds)


cdef int32_t[:, ::1] tallied(cr_keyed samples):
    cdef int32_t[:, ::1] tallies = np.zeros((samples.kinds, sizeof(cr_key) // 4), np.int32)
    with nogil:
        cr_count_keys(samples, <cr_key*>&tallies[0, 0])
    return tallies


def count_keys(Keys keys, int64_t kinds):
    return np.asarray(tallied(checked_keys(keys, kinds)))[:, 0]


def keep_apart(Keys keys, int64_t kinds, int64_t batches, int64_t most, bint drops, int64_t effort):
    cdef cr_keyed samples = checked_keys(keys, kinds)
    require(0 < batches <= samples.size and 0 < most <= samples.size, "samples for every batch")
    require(drops or batches * most >= samples.size, "room for every sample")
    require(0 < effort <= 1024, "an effort from 1 to 1024")
    cdef int32_t[:, ::1] tallies = tallied(samples)
    result = np.empty(samples.size, np.int32)
    cdef int32_t[::1] homes = result
    # NumPy asks for huge pages, which speed up the random reads.
    cdef int32_t[::1] spare = np.empty(
        3 * batches + 2 + samples.size * (3 + 6 * samples.width), np.int32
    )
    cdef bint is_found
    with nogil:
        is_found = cr_keep_apart(
            samples, <cr_key*>&tallies[0, 0], batches, most, drops, effort, &homes[0], &spare[0]
        )
    return result if is_found else None


def price_edges(Ints lengths, Ints below, int64_t price, bint is_high):
    cdef Py_ssize_t size = lengths.shape[0], i
    require(0 < size == below.shape[0] - 1 and below[0] == 0, "a running count of the lengths")
    cdef bint rises = lengths[0] >= 0 and below[1] > 0
    for i in range(1, size):
        rises &= (lengths[i - 1] < lengths[i]) & (below[i] < below[i + 1])
    require(rises, "lengths and counts that rise")
    require(lengths[size - 1] <= 2**60 // <object>below[size], "at most 2**60 padded in all")
    require(0 <= price <= <int64_t>1 << 60, "a price from 0 to 2**60")
    result = np.empty((5, size + 1), np.int64)
    cdef int64_t[:, ::1] out = result
    with nogil:
        cr_price_edges(
            &lengths[0], &below[0], size, price, is_high,
            &out[0, 0], &out[1, 0], &out[2, 0], &out[3, 0],
        )
    return tuple(result[:3])
