# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""Binds the kernels of legacy.h. _legacy.pyi says what each function does."""

from libc.stdint cimport UINT32_MAX, uint32_t

include "guards.pxi"

cdef extern from "legacy.h" nogil:
    enum: CR_ENGINE_SIZE
    void cr_seed_engine(uint32_t*, uint32_t)
    void cr_std_shuffle(uint32_t*, int64_t*, uint32_t)
    void cr_std_integers(uint32_t*, uint32_t, int64_t, int64_t*)
    void cr_std_uniforms(uint32_t*, int64_t, double*)


cdef uint32_t* words_of(uint32_t[::1] engine) except NULL:
    require(engine.shape[0] == CR_ENGINE_SIZE, "an engine made by mt19937")
    return &engine[0]


def mt19937(seed):
    engine = np.empty(CR_ENGINE_SIZE, np.uint32)
    cr_seed_engine(words_of(engine), seed & 0xFFFFFFFF)
    return engine


def shuffled(uint32_t[::1] engine not None, Ints values not None):
    cdef uint32_t* words = words_of(engine)
    require(values.shape[0] <= INT32_MAX, "fewer than 2**31 values")
    result = np.array(values, np.int64)
    cdef int64_t[::1] out = result
    with nogil:
        cr_std_shuffle(words, &out[0], <uint32_t>out.shape[0])
    return result


def integers(uint32_t[::1] engine not None, int64_t bound, int64_t count):
    cdef uint32_t* words = words_of(engine)
    require(0 < bound <= <int64_t>UINT32_MAX, "a bound from 1 to 2**32 - 1")
    result = np.empty(count, np.int64)
    cdef int64_t[::1] out = result
    with nogil:
        cr_std_integers(words, <uint32_t>bound, count, &out[0])
    return result


def uniforms(uint32_t[::1] engine not None, int64_t count):
    cdef uint32_t* words = words_of(engine)
    result = np.empty(count, np.float64)
    cdef double[::1] out = result
    with nogil:
        cr_std_uniforms(words, count, &out[0])
    return result
