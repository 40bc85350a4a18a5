"""Binds the kernels of legacy.h. _legacy.pyi says what each function does."""

from libc.stdint cimport UINT32_MAX, uint32_t

include "guards.pxi"

cdef extern from "legacy.h" nogil:
    enum: WORDS
    void cr_seed(uint32_t*, uint32_t)
    void cr_shuffle(uint32_t*, int64_t*, uint32_t)
    uint32_t cr_below(uint32_t*, uint32_t)
    double cr_canonical(uint32_t*)


cdef uint32_t* words_of(uint32_t[::1] engine) except NULL:
    require(engine.shape[0] == WORDS + 1, "an engine made by mt19937")
    return &engine[0]


def mt19937(seed):
    engine = np.empty(WORDS + 1, np.uint32)
    cr_seed(words_of(engine), seed & 0xFFFFFFFF)
    return engine


def shuffled(uint32_t[::1] engine, Ints values):
    cdef uint32_t* words = words_of(engine)
    require(values.shape[0] <= INT32_MAX, "fewer than 2**31 values")
    result = np.array(values, np.int64)
    cdef int64_t[::1] out = result
    with nogil:
        cr_shuffle(words, &out[0], <uint32_t>out.shape[0])
    return result


def integers(uint32_t[::1] engine, int64_t bound, int64_t count):
    cdef uint32_t* words = words_of(engine)
    require(0 < bound <= <int64_t>UINT32_MAX, "a bound from 1 to 2**32 - 1")
    result = np.empty(count, np.int64)
    cdef int64_t[::1] out = result
    with nogil:
        for i in range(count):
            out[i] = cr_below(words, <uint32_t>bound)
    return result


def uniforms(uint32_t[::1] engine, int64_t count):
    cdef uint32_t* words = words_of(engine)
    result = np.empty(count, np.float64)
    cdef double[::1] out = result
    with nogil:
        for i in range(count):
            out[i] = cr_canonical(words)
    return result
