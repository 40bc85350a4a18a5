# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False
"""Binds the kernels of draws.h. _draws.pyi says what each function does."""

cimport cython

include "guards.pxi"

cdef extern from "arithmetic.h" nogil:
    uint64_t hash64(uint64_t, uint64_t)

cdef extern from "draws.h" nogil:
    ctypedef struct cr_bucket:
        pass
    ctypedef struct cr_fork:
        pass
    ctypedef struct cr_drain:
        pass
    void cr_permute(uint64_t, int64_t, int64_t*, int64_t)
    int64_t cr_position_of(uint64_t, int64_t, int64_t)
    void cr_draw_cards(uint64_t, const int64_t*, const int64_t*, int64_t*, int64_t)
    void cr_deal_hands(uint64_t, int64_t, int64_t, int64_t, int64_t, int64_t*, int64_t*, int64_t*)
    void cr_exponentials(uint64_t, double*, int64_t)
    void cr_alias_build(const int64_t*, int64_t, int64_t, cr_bucket*)
    void cr_alias_draw(uint64_t, const cr_bucket*, int64_t, int64_t, int64_t*, int64_t)
    int64_t cr_mix_build(const int64_t*, int64_t, cr_fork*)
    void cr_mix_route(
        uint64_t, const cr_fork*, int64_t, int64_t*, int64_t*, int64_t*, int64_t, int64_t*
    )
    void cr_mix_count(uint64_t, const cr_fork*, int64_t, int64_t, int64_t*)
    cr_drain* cr_drain_build(uint64_t, const int64_t*, const int64_t*, int64_t)
    void cr_drain_free(cr_drain*)
    void cr_drain_route(const cr_drain*, int64_t*, int64_t*, int64_t*, int64_t, int64_t*)
    void cr_drain_count(const cr_drain*, int64_t, int64_t*)

cdef int64_t MAX_SIZE = 2**62


cdef class Owner:
    """Has NumPy allocate a table, since it asks for huge pages, which speed up random reads."""

    cdef object memory  # a view of it would take more room than a small table

    cdef void* allocate(self, Py_ssize_t count, Py_ssize_t size) except NULL:
        self.memory = np.empty(count * size, np.uint8)
        cdef unsigned char[::1] view = self.memory
        return &view[0]


def hashes(uint64_t key, counters):
    result = np.array(counters, np.uint64)
    cdef uint64_t[::1] out = result
    cdef Py_ssize_t i
    with nogil:
        for i in range(out.shape[0]):
            out[i] = hash64(key, out[i])
    return result


def permute(uint64_t key, int64_t size, positions):
    result = np.array(positions, np.int64)
    cdef int64_t[::1] out = result
    require(0 <= size <= MAX_SIZE, "a size from 0 to 2**62")
    require_within[int64_t](out, 0, size - 1)
    with nogil:
        cr_permute(key, size, &out[0], out.shape[0])
    return result


def position_of(uint64_t key, int64_t size, int64_t value):
    require(0 <= value < size <= MAX_SIZE, "a value below a size of at most 2**62")
    return cr_position_of(key, size, value)


def draw_cards(uint64_t key, Ints decks not None, Ints sizes not None, draws):
    result = np.array(draws, np.int64)
    cdef int64_t[::1] out = result
    require(decks.shape[0] == sizes.shape[0] == out.shape[0], "a deck and a size for each draw")
    require_within[int64_t](sizes, 1, MAX_SIZE)
    require_within[int64_t](out, 0, INT64_MAX)
    with nogil:
        cr_draw_cards(key, &decks[0], &sizes[0], &out[0], out.shape[0])
    return result


def deal_hands(
    uint64_t key, Ints sizes not None, int64_t hand, Ints firsts not None, Ints counts not None
):
    require(sizes.shape[0] == firsts.shape[0] == counts.shape[0], "a range of hands for each deck")
    require(1 <= hand <= INT32_MAX and checked_sum(counts) <= INT32_MAX, "fewer or smaller hands")
    require_within[int64_t](sizes, 1, INT32_MAX)
    require_within[int64_t](firsts, 0, MAX_SIZE // hand)
    result = np.empty(checked_sum(counts) * hand, np.int64)
    cdef int64_t[::1] out = result
    cdef int64_t[:, ::1] spare = np.empty((2, np.max(sizes, initial=1)), np.int64)
    cdef Py_ssize_t deck, at = 0
    with nogil:
        for deck in range(sizes.shape[0]):
            cr_deal_hands(
                hash64(key, deck), sizes[deck], hand, firsts[deck], counts[deck],
                &spare[0, 0], &spare[1, 0], &out[at],
            )
            at += counts[deck] * hand
    return result


def exponentials(uint64_t key, Py_ssize_t count):
    result = np.empty(count, np.float64)
    cdef double[::1] out = result
    with nogil:
        cr_exponentials(key, &out[0], count)
    return result


@cython.final
cdef class AliasTable(Owner):
    cdef cr_bucket* buckets
    cdef int64_t size, depth

    def __cinit__(self, Ints weights not None):
        cdef int64_t total = checked_sum(weights)
        self.size = weights.shape[0]
        require(0 < self.size <= total, "weights with a mean of 1 or more")
        self.depth = total // self.size
        self.buckets = <cr_bucket*>self.allocate(self.size, sizeof(cr_bucket))
        with nogil:
            cr_alias_build(&weights[0], self.size, self.depth, self.buckets)

    def draw(self, uint64_t key, positions):
        result = np.array(positions, np.int64)
        cdef int64_t[::1] out = result
        with nogil:
            cr_alias_draw(key, self.buckets, self.size, self.depth, &out[0], out.shape[0])
        return result


@cython.final
cdef class MixTree(Owner):
    cdef cr_fork* forks
    cdef int64_t size, root

    def __cinit__(self, Ints weights not None):
        require(checked_sum(weights) > 0, "a weight above 0")
        self.size = weights.shape[0]
        self.forks = <cr_fork*>self.allocate(self.size, sizeof(cr_fork))
        with nogil:
            self.root = cr_mix_build(&weights[0], self.size, self.forks)

    def route(self, uint64_t key, draws):
        own_draws = np.array(draws, np.int64)
        cdef int64_t[::1] turns = own_draws
        require_within[int64_t](turns, 0, INT64_MAX)
        cdef Py_ssize_t count = turns.shape[0]
        result = np.arange(count, dtype=np.int64), np.empty(count, np.int64), own_draws
        cdef int64_t[::1] slots = result[0], sources = result[1]
        cdef int64_t[::1] spare = np.empty(2 * count, np.int64)
        with nogil:
            cr_mix_route(
                key, self.forks, self.root, &turns[0], &slots[0], &sources[0], count, &spare[0]
            )
        return result

    def count(self, uint64_t key, int64_t draws):
        require(draws >= 0, "0 draws or more")
        result = np.zeros(self.size, np.int64)
        cdef int64_t[::1] counts = result
        with nogil:
            cr_mix_count(key, self.forks, self.root, draws, &counts[0])
        return result


@cython.final
cdef class DrainTree:
    cdef cr_drain* drain
    cdef int64_t sources, total

    def __cinit__(self, uint64_t key, Ints weights not None, Ints sizes not None):
        require(checked_sum(weights) > 0, "a weight above 0")
        require(np.array_equal(np.sign(weights), np.sign(sizes)), "a size for each weight above 0")
        self.sources, self.total = sizes.shape[0], checked_sum(sizes)
        require(self.total <= MAX_SIZE, "at most 2**62 draws")
        with nogil:
            self.drain = cr_drain_build(key, &weights[0], &sizes[0], self.sources)
        if not self.drain:
            raise MemoryError

    def __dealloc__(self):
        cr_drain_free(self.drain)

    def route(self, draws):
        own_draws = np.array(draws, np.int64)
        cdef int64_t[::1] turns = own_draws
        require_within[int64_t](turns, 0, self.total - 1)
        cdef Py_ssize_t count = turns.shape[0]
        result = np.arange(count, dtype=np.int64), np.empty(count, np.int64), own_draws
        cdef int64_t[::1] slots = result[0], sources = result[1]
        cdef int64_t[::1] spare = np.empty(2 * count, np.int64)
        with nogil:
            cr_drain_route(self.drain, &turns[0], &slots[0], &sources[0], count, &spare[0])
        return result

    def count(self, int64_t draws):
        require(0 <= draws <= self.total, "no more draws than the sources have")
        result = np.zeros(self.sources, np.int64)
        cdef int64_t[::1] counts = result
        with nogil:
            cr_drain_count(self.drain, draws, &counts[0])
        return result
