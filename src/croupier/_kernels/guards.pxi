# The checks that stand between Python and the kernels, which trust their input.

from libc.stdint cimport INT32_MAX, INT64_MAX, int32_t, int64_t, uint64_t

import numpy as np

ctypedef const int64_t[::1] Ints
ctypedef const int32_t[::1] Codes
ctypedef fused integer:
    int32_t
    int64_t


cdef int require(bint holds, str what) except -1:
    if not holds:
        raise ValueError(f"a kernel needs {what}")
    return 0


cdef int require_within(const integer[::1] values, int64_t least, int64_t most) except -1:
    cdef bint outside = False
    with nogil:
        for i in range(values.shape[0]):
            outside |= (values[i] < least) | (values[i] > most)
    if outside:
        raise ValueError(f"a kernel needs values from {least} to {most}")
    return 0


cdef inline int64_t checked_sum(Ints values) except -1:
    cdef int64_t total = 0
    for i in range(values.shape[0]):
        if not 0 <= values[i] <= INT64_MAX - total:
            raise ValueError("a kernel needs counts that are not negative and sum to under 2**63")
        total += values[i]
    return total


cdef inline counted(Codes codes, int64_t kinds):
    require(codes.shape[0] <= INT32_MAX and kinds >= 0, "fewer than 2**31 codes")
    require_within[int32_t](codes, 0, kinds - 1)
    result = np.zeros(kinds, np.int64)
    cdef int64_t[::1] counts = result
    with nogil:
        for i in range(codes.shape[0]):
            counts[codes[i]] += 1
    return result
