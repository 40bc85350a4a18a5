/* Best-fit decreasing (Johnson, 1973), on a histogram of lengths.
 *
 * Packs with the same contents are one pattern, so the search does not grow with the number of
 * samples. As lengths only fall, it needs no search tree either: patterns too full for the current
 * length wait in a heap, and each that leaves it is tighter than all that left before, so the best
 * fit is always the top of a stack. Nothing depends on the size of the capacity.
 */
#include <stdlib.h>

#include "arithmetic.h"

/* The contents of `parent`, and `copies` samples of class `kind`. Pattern 0 is the empty pack. */
typedef struct {
    int64_t room;
    int32_t parent, kind, copies, size, packs;
} pattern;

typedef struct {
    pattern *patterns;
    int32_t *stack, *heap;
    int64_t count, stacked, heaped, allocated;
} packer;

static int grow(packer *p) {
    p->allocated = 2 * p->allocated + 64;
    pattern *patterns = realloc(p->patterns, p->allocated * sizeof *patterns);
    if (patterns) p->patterns = patterns;
    int32_t *stack = realloc(p->stack, p->allocated * sizeof *stack);
    if (stack) p->stack = stack;
    int32_t *heap = realloc(p->heap, p->allocated * sizeof *heap);
    if (heap) p->heap = heap;
    return patterns && stack && heap;
}

static int roomier(const packer *p, int32_t a, int32_t b) {
    const int64_t lead = p->patterns[a].room - p->patterns[b].room;
    return lead ? lead > 0 : a < b;
}

static void heap_push(packer *p, int32_t id) {
    int64_t at = p->heaped++;
    for (; at && roomier(p, id, p->heap[(at - 1) / 2]); at = (at - 1) / 2)
        p->heap[at] = p->heap[(at - 1) / 2];
    p->heap[at] = id;
}

static int32_t heap_pop(packer *p) {
    const int32_t top = p->heap[0], last = p->heap[--p->heaped];
    int64_t at = 0;
    for (int64_t child; (child = 2 * at + 1) < p->heaped; at = child) {
        child += child + 1 < p->heaped && roomier(p, p->heap[child + 1], p->heap[child]);
        if (roomier(p, last, p->heap[child])) break;
        p->heap[at] = p->heap[child];
    }
    p->heap[at] = last;
    return top;
}

/* Returns 0 when out of memory. A length above the capacity gets packs to itself. */
static int place(packer *p, int32_t kind, int64_t length, int64_t left, int64_t max_size) {
    while (p->heaped && p->patterns[p->heap[0]].room >= length)
        p->stack[p->stacked++] = heap_pop(p);
    while (left) {
        if (p->count == p->allocated && !grow(p)) return 0;
        const int32_t parent = p->stacked ? p->stack[p->stacked - 1] : 0;
        pattern *best = &p->patterns[parent];
        int64_t copies = MIN(left, max_size - best->size);
        if (length) copies = length > best->room ? 1 : MIN(copies, best->room / length);
        const int64_t packs = parent ? MIN(left / copies, best->packs) : left / copies;
        if (parent && !(best->packs -= (int32_t)packs)) p->stacked--;
        left -= packs * copies;

        const int32_t id = (int32_t)p->count++, size = best->size + (int32_t)copies;
        const int64_t room = best->room - copies * length;
        p->patterns[id] = (pattern){room, parent, kind, (int32_t)copies, size, (int32_t)packs};
        if (size == max_size) continue;
        if (room >= length) p->stack[p->stacked++] = id;
        else heap_push(p, id);
    }
    return 1;
}

/* Each slot takes the next sample of its class. The packs choose in a random order, or else those
 * of one pattern would all get the same part of the epoch. */
static int64_t fill(const packer *p, const int32_t *positions, const int64_t *counts, int64_t kinds,
                    int32_t *members, int32_t *sizes) {
    int64_t *next = malloc((kinds + 1) * sizeof *next), packs = 0;
    if (!next) return -1;
    uint64_t key = 0;
    for (int64_t kind = 0, start = 0; kind < kinds; start += counts[kind++]) {
        next[kind] = start;
        if (counts[kind]) key = hash64(key, positions[start]);
    }
    int32_t *chosen = sizes; /* each pack's pattern, until its size replaces it */
    for (int64_t id = 1; id < p->count; id++) {
        for (int32_t copy = 0; copy < p->patterns[id].packs; copy++, packs++) {
            const uint64_t other = scale(hash64(key, packs), packs + 1);
            chosen[packs] = chosen[other];
            chosen[other] = (int32_t)id;
        }
    }
    for (int64_t pack = 0; pack < packs; pack++) {
        const pattern *whole = &p->patterns[chosen[pack]];
        for (const pattern *part = whole; part->size; part = &p->patterns[part->parent])
            for (int32_t slot = part->size - part->copies; slot < part->size; slot++)
                members[slot] = positions[next[part->kind]++];
        members += sizes[pack] = whole->size;
    }
    free(next);
    return packs;
}

/* Packs `positions`, which come in classes of falling length. Writes the packs' members and
 * sizes, and returns their number, or -1 when out of memory. */
static int64_t cr_pack(const int32_t *positions, const int64_t *lengths, const int64_t *counts,
                       int64_t kinds, int64_t capacity, int64_t max_size, int32_t *members,
                       int32_t *sizes) {
    packer p = {0};
    int fits = grow(&p);
    if (fits) p.patterns[p.count++] = (pattern){.room = capacity};
    for (int32_t kind = 0; fits && kind < kinds; kind++)
        fits = place(&p, kind, lengths[kind], counts[kind], max_size);
    const int64_t packs = fits ? fill(&p, positions, counts, kinds, members, sizes) : -1;
    free(p.patterns), free(p.stack), free(p.heap);
    return packs;
}
