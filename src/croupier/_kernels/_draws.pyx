"""The kernels that turn positions into random draws."""

cimport cython

include "guards.pxi"

cdef extern from "hands.h" nogil:
    uint64_t hash64(uint64_t, uint64_t)
    void cr_permute(uint64_t, int64_t, int64_t*, int64_t)
    int64_t cr_position_of(uint64_t, int64_t, int64_t)
    void cr_draw_cards(uint64_t, const int64_t*, const int64_t*, int64_t*, int64_t)
    void cr_deal_hands(uint64_t, int64_t, int64_t, int64_t, int64_t, int64_t*, int64_t*, int64_t*)

cdef extern from "weighted.h" nogil:
    ctypedef struct cr_bucket: pass
    double cr_exponential(uint64_t)
    void cr_alias_build(const int64_t*, int64_t, int64_t, cr_bucket*)
    void cr_alias_draw(uint64_t, const cr_bucket*, int64_t, int64_t, int64_t*, int64_t)

cdef extern from "mix.h" nogil:
    ctypedef struct cr_fork: pass
    ctypedef struct cr_stage: pass
    ctypedef struct cr_timeline: pass
    ctypedef struct cr_tree:
        uint64_t key
        int64_t root
        cr_fork* forks
        cr_timeline* timelines
    int64_t cr_mix_build(const int64_t*, int64_t, cr_fork*)
    int64_t cr_mix_count_stages(const cr_tree*)
    void cr_mix_drain(const cr_tree*, const int64_t*, const int64_t*, cr_stage*)
    void cr_mix_route(const cr_tree*, int64_t, int64_t*, int64_t*, int64_t*, int64_t, int64_t*)
    void cr_mix_count(const cr_tree*, int64_t, int64_t, int64_t*)

cdef int64_t MAX_SIZE = 2**62


cdef class Owner:
    """Has NumPy allocate tables, since it asks for huge pages, which speed up random reads."""

    cdef object memory  # the last table, and the earlier ones; views would take more room

    cdef void* allocate(self, Py_ssize_t count, Py_ssize_t size) except NULL:
        self.memory = np.empty(max(count * size, 1), np.uint8), self.memory
        cdef unsigned char[::1] view = self.memory[0]
        return &view[0]


def hashes(uint64_t key, counters):
    result = np.array(counters, np.uint64)
    cdef uint64_t[::1] out = result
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


def draw_cards(uint64_t key, Ints decks, Ints sizes, draws):
    result = np.array(draws, np.int64)
    cdef int64_t[::1] out = result
    require(decks.shape[0] == sizes.shape[0] == out.shape[0], "a deck and a size for each draw")
    require_within[int64_t](sizes, 1, MAX_SIZE)
    require_within[int64_t](out, 0, INT64_MAX)
    with nogil:
        cr_draw_cards(key, &decks[0], &sizes[0], &out[0], out.shape[0])
    return result


def deal_hands(uint64_t key, Ints sizes, int64_t hand, Ints firsts, Ints counts):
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
        for i in range(count):
            out[i] = cr_exponential(hash64(key, i))
    return result


@cython.final
cdef class AliasTable(Owner):
    cdef cr_bucket* buckets
    cdef int64_t size, depth

    def __cinit__(self, Ints weights):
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
    cdef cr_tree tree
    cdef int64_t size, total

    def __cinit__(self, uint64_t key, Ints weights, Ints sizes=None):
        require(checked_sum(weights) > 0, "a weight above 0")
        self.tree.key, self.size, self.total = key, weights.shape[0], INT64_MAX
        self.tree.forks = <cr_fork*>self.allocate(self.size, sizeof(cr_fork))
        with nogil:
            self.tree.root = cr_mix_build(&weights[0], self.size, self.tree.forks)
        if sizes is None:
            return
        require(np.array_equal(np.sign(weights), np.sign(sizes)), "a size for each weight above 0")
        self.total = checked_sum(sizes)
        require(self.total <= MAX_SIZE, "at most 2**62 draws")
        self.tree.timelines = <cr_timeline*>self.allocate(self.size, sizeof(cr_timeline))
        cdef void* stages = self.allocate(cr_mix_count_stages(&self.tree), sizeof(cr_stage))
        with nogil:
            cr_mix_drain(&self.tree, &weights[0], &sizes[0], <cr_stage*>stages)

    def route(self, draws):
        own_draws = np.array(draws, np.int64)
        cdef int64_t[::1] turns = own_draws
        require_within[int64_t](turns, 0, self.total - 1 if self.tree.timelines else INT64_MAX)
        cdef Py_ssize_t count = turns.shape[0]
        result = np.arange(count, dtype=np.int64), np.empty(count, np.int64), own_draws
        cdef int64_t[::1] slots = result[0], sources = result[1]
        cdef int64_t[::1] spare = np.empty(2 * count, np.int64)
        with nogil:
            cr_mix_route(
                &self.tree, self.tree.root, &turns[0], &slots[0], &sources[0], count, &spare[0]
            )
        return result

    def count(self, int64_t draws):
        require(0 <= draws <= self.total, "no more draws than the sources have")
        result = np.zeros(self.size, np.int64)
        cdef int64_t[::1] counts = result
        with nogil:
            cr_mix_count(&self.tree, self.tree.root, draws, &counts[0])
        return result
