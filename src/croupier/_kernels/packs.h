/* Vector packing, one pack at a time (Panigrahy, Talwar, Uyeda and Wieder, 2011): a pack takes the
 * sample that fits and scores best against the room that it has left, the first class of equals.
 *
 * A k-d tree of the classes finds that sample. It is exact, so its shape decides no order.
 *
 * Each kernel writes the packs' sizes, and returns their number, or -1 when out of memory. `counts`
 * are above 0. `slots` gets each member's class, numbered from `base` as those in `sequence` are.
 */
#include <stdlib.h>
#include <string.h>

#include "arithmetic.h"

enum { CR_MOST_LIMITS = 9, LEAF = 8, NONE = INT32_MAX };

/* Class `k` needs `needs[k * limits + j]` of capacity `j`. One that needs more goes alone. */
typedef struct {
    const int64_t *needs, *capacities;
    int64_t kinds, limits;
} cr_classes;

/* NEAREST leaves the least room, by the sum of squares. That uses up the large samples first, even
 * if all of them lean to one limit; LEVEL instead keeps the room of all limits alike. Under FIRST
 * every sample scores 0, which is first fit. */
typedef enum { NEAREST, LEVEL, FIRST } rule;

#define EACH_LIMIT(j) for (int64_t j = 0; j < p->classes.limits; j++)
#define EACH_COLUMN(j) for (int64_t j = 0; j <= p->classes.limits; j++)

/* The higher score wins, and then the lower class. */
typedef struct {
    int64_t score, kind;
} match;
#define NO_MATCH ((match){INT64_MIN, NONE})

/* The samples that are left, and the pack that is open. An entry is a class or NONE, and its
 * columns: the needs, and the sum of their shares in 2^20ths. A box is the first class, the least
 * columns and the greatest of the entries beneath its node. */
typedef struct {
    cr_classes classes;
    int64_t *entries, *boxes, samples;
    int32_t *places, *left;
    uint64_t unit[CR_MOST_LIMITS];
    int64_t demand[CR_MOST_LIMITS], urgency[CR_MOST_LIMITS];
    int64_t room[CR_MOST_LIMITS], slope[CR_MOST_LIMITS], curve[CR_MOST_LIMITS];
} packer;

static int64_t *entry(const packer *p, int64_t place) {
    return p->entries + place * (2 + p->classes.limits);
}

static int64_t *box(const packer *p, int64_t node) {
    return p->boxes + node * (3 + 2 * p->classes.limits);
}

static const int64_t *needs_of(const packer *p, int64_t kind) {
    return p->classes.needs + kind * p->classes.limits;
}

/* In 2^28ths of capacity `j`, and no more than all of it. */
static int64_t share(const packer *p, int64_t j, int64_t amount) {
    return (int64_t)(MIN(amount, p->classes.capacities[j]) * p->unit[j] >> 36);
}

static int fits(const packer *p, const int64_t *needs) {
    int all = 1;
    EACH_LIMIT(j) all &= needs[j] <= p->room[j];
    return all;
}

static void widen(const packer *p, int64_t *own, const int64_t *other, const int64_t *most) {
    if (*other == NONE) return;
    int64_t *own_most = own + 2 + p->classes.limits;
    *own = MIN(*own, *other);
    EACH_COLUMN(j) {
        own[1 + j] = MIN(own[1 + j], other[1 + j]);
        if (most[j] > own_most[j]) own_most[j] = most[j];
    }
}

/* Makes a node's box from its entries, or from its two children. */
static void measure(packer *p, int64_t node, int64_t start, int64_t stop, int from_entries) {
    int64_t *own = box(p, node);
    *own = NONE;
    EACH_COLUMN(j) own[1 + j] = INT64_MAX, own[2 + p->classes.limits + j] = 0;
    if (from_entries)
        for (int64_t at = start; at < stop; at++) widen(p, own, entry(p, at), entry(p, at) + 1);
    else
        for (int64_t child = 2 * node; child < 2 * node + 2; child++)
            widen(p, own, box(p, child), box(p, child) + 2 + p->classes.limits);
}

/* Hoare's selection: no entry before `middle` needs more of limit `j` than one from there on. */
static void halve(packer *p, int64_t j, int64_t low, int64_t middle, int64_t high) {
    while (low < high) {
        const int64_t pivot = entry(p, low + scale(hash64(low, high), high - low + 1))[1 + j];
        int64_t up = low, down = high;
        while (up <= down) {
            while (entry(p, up)[1 + j] < pivot) up++;
            while (entry(p, down)[1 + j] > pivot) down--;
            if (up > down) break;
            int64_t *a = entry(p, up++), *b = entry(p, down--), held;
            for (int64_t *end = entry(p, up); a < end; a++, b++) held = *a, *a = *b, *b = held;
        }
        if (down < middle) low = up;
        if (middle < up) high = down;
    }
}

static void build(packer *p, int64_t node, int64_t start, int64_t stop) {
    measure(p, node, start, stop, 1);
    if (stop - start <= LEAF) return;
    const int64_t *least = box(p, node) + 1, *most = least + 1 + p->classes.limits;
    int64_t widest = 0, width = -1;
    EACH_LIMIT(j) {
        const int64_t own = share(p, j, most[j] - least[j]);
        if (own > width) widest = j, width = own;
    }
    const int64_t middle = (start + stop) / 2;
    halve(p, widest, start, middle, stop - 1);
    build(p, 2 * node, start, middle), build(p, 2 * node + 1, middle, stop);
}

static void strike(packer *p, int64_t node, int64_t start, int64_t stop, int64_t place) {
    const int64_t middle = (start + stop) / 2;
    if (stop - start <= LEAF) *entry(p, place) = NONE;
    else if (place < middle) strike(p, 2 * node, start, middle, place);
    else strike(p, 2 * node + 1, middle, stop, place);
    measure(p, node, start, stop, stop - start <= LEAF);
}

static int beats(match a, match b) {
    return a.score > b.score || (a.score == b.score && a.kind < b.kind);
}

/* What an entry scores, or the most that one in a box can. Needs count in 2^20ths.
 *
 * The best samples go first, which empties the boxes' best corners. So a corner pays, at its
 * gentlest slope, for what its shares exceed the greatest sum in the box. */
static inline match rate(const packer *p, const int64_t *own, const int64_t *most) {
    if (*own == NONE || !fits(p, own + 1)) return NO_MATCH;
    int64_t score = 0, excess = -most[p->classes.limits], gentlest = INT64_MAX;
    EACH_LIMIT(j) {
        const int64_t need = p->slope[j] < 0 ? own[1 + j] : MIN(most[j], p->room[j]);
        const int64_t x = (int64_t)(need * p->unit[j] >> 44);
        score += x * (p->slope[j] - x * p->curve[j]), excess += x;
        gentlest = MIN(gentlest, p->slope[j] - 2 * x * p->curve[j]);
    }
    return (match){excess > 0 && gentlest > 0 ? score - excess * gentlest : score, *own};
}

static match search(const packer *p, int64_t node, int64_t start, int64_t stop, match best) {
    if (stop - start <= LEAF) {
        for (int64_t at = start; at < stop; at++) {
            const match own = rate(p, entry(p, at), entry(p, at) + 1);
            if (beats(own, best)) best = own;
        }
        return best;
    }
    const int64_t edges[] = {start, (start + stop) / 2, stop}, most = 2 + p->classes.limits;
    const int64_t *a = box(p, 2 * node), *b = box(p, 2 * node + 1);
    const match hopes[] = {rate(p, a, a + most), rate(p, b, b + most)};
    for (int turn = 0, side = beats(hopes[1], hopes[0]); turn < 2; turn++, side ^= 1)
        if (beats(hopes[side], best))
            best = search(p, 2 * node + side, edges[side], edges[side + 1], best);
    return best;
}

/* The class that the open pack takes next, or NONE. */
static int64_t best_match(packer *p, rule by) {
    if (!fits(p, box(p, 1) + 1)) return NONE;
    int64_t rooms[CR_MOST_LIMITS], sum = 0, urgency = 1;
    EACH_LIMIT(j) {
        rooms[j] = share(p, j, p->room[j]) >> 8;
        sum += rooms[j] * p->urgency[j], urgency += p->urgency[j];
    }
    const int64_t level = by == LEVEL ? sum * 15 / (urgency * 16) : 0;
    EACH_LIMIT(j) {
        p->slope[j] = by == FIRST ? 0 : 2 * (rooms[j] - level) * p->urgency[j];
        p->curve[j] = by == NEAREST ? p->urgency[j] : 0;
    }
    return search(p, 1, 0, p->classes.kinds, NO_MATCH).kind;
}

static void open_pack(packer *p) { EACH_LIMIT(j) p->room[j] = p->classes.capacities[j]; }

static void load(packer *p, int64_t kind) { EACH_LIMIT(j) p->room[j] -= needs_of(p, kind)[j]; }

static int32_t take(packer *p, int64_t kind) {
    p->samples--;
    EACH_LIMIT(j) p->demand[j] -= share(p, j, needs_of(p, kind)[j]);
    if (!--p->left[kind]) strike(p, 1, 0, p->classes.kinds, p->places[kind]);
    return (int32_t)kind;
}

static int allocate(packer *p) {
    const int64_t kinds = p->classes.kinds, limits = p->classes.limits;
    const int64_t nodes = (int64_t)2 << bit_length((kinds - 1) / LEAF);
    p->entries = malloc((kinds * (2 + limits) + nodes * (3 + 2 * limits)) * sizeof *p->entries);
    p->places = malloc(2 * kinds * sizeof *p->places);
    if (!p->entries || !p->places) return 0;
    p->boxes = entry(p, kinds), p->left = p->places + kinds;
    return 1;
}

static int64_t greatest_demand(const packer *p) {
    int64_t most = 0;
    EACH_LIMIT(j) if (p->demand[j] > most) most = p->demand[j];
    return most;
}

/* A lower bound on the packs for the samples that are left. */
static int64_t fewest_more(const packer *p) { return (greatest_demand(p) + (1 << 28) - 1) >> 28; }

/* A limit counts for more, the more of it all samples need. */
static void stock(packer *p, const int64_t *counts) {
    EACH_LIMIT(j) p->unit[j] = UINT64_MAX / p->classes.capacities[j], p->demand[j] = 0;
    p->samples = 0;
    for (int64_t kind = 0; kind < p->classes.kinds; kind++) {
        p->samples += p->left[kind] = (int32_t)counts[kind];
        int64_t *own = entry(p, kind), *sum = own + 1 + p->classes.limits;
        *own = kind, *sum = 0;
        EACH_LIMIT(j) {
            const int64_t part = share(p, j, own[1 + j] = needs_of(p, kind)[j]);
            p->demand[j] += counts[kind] * part, *sum += part >> 8;
        }
    }
    EACH_LIMIT(j) p->urgency[j] = p->demand[j] / ((greatest_demand(p) >> 16) + 1);
    build(p, 1, 0, p->classes.kinds);
    for (int32_t at = 0; at < p->classes.kinds; at++) p->places[*entry(p, at)] = at;
}

static int64_t cr_pack_in_turn(cr_classes classes, const int32_t *sequence, int64_t size,
                               int32_t *sizes) {
    packer p = {.classes = classes};
    int64_t packs = 0;
    for (int64_t i = 0; i < size; i++) {
        if (!i || !fits(&p, needs_of(&p, sequence[i]))) open_pack(&p), sizes[packs++] = 0;
        load(&p, sequence[i]), sizes[packs - 1]++;
    }
    return packs;
}

static int can_repeat(packer *p, const int32_t *slots, int64_t size) {
    int enough = 1;
    for (int64_t i = 0; i < size; i++) enough &= --p->left[slots[i]] >= 0;
    for (int64_t i = 0; i < size; i++) p->left[slots[i]]++;
    return enough;
}

/* Each pack starts with the first class left. While its classes last, the search would make the
 * same pack again, so it is copied. It gives up once it cannot make fewer packs than `record`. */
static int64_t pack_all(packer *p, rule by, int64_t record, int32_t *slots, int32_t *sizes) {
    int64_t packs = 0;
    while (p->samples) {
        if (packs + fewest_more(p) >= record) return record;
        int32_t size = 0;
        open_pack(p);
        for (int64_t kind = *box(p, 1); kind != NONE; kind = best_match(p, by))
            load(p, slots[size++] = take(p, kind));
        for (sizes[packs++] = size; can_repeat(p, slots, size); sizes[packs++] = size)
            for (int32_t i = 0; i < size; i++, slots++) slots[size] = take(p, *slots);
        slots += size;
    }
    return packs;
}

/* The first rule that makes the fewest packs wins. */
static int64_t cr_pack_tightly(cr_classes classes, const int64_t *counts, int32_t base,
                               int32_t *slots, int32_t *sizes) {
    packer p = {.classes = classes};
    int64_t size = 0, packs = -1, bound = 0;
    for (int64_t kind = 0; kind < classes.kinds; kind++) size += counts[kind];
    int32_t *trial = malloc(2 * size * sizeof *trial);
    if (trial && allocate(&p)) {
        packs = INT64_MAX;
        for (rule by = NEAREST; by <= FIRST && packs > bound; by++) {
            stock(&p, counts), bound = fewest_more(&p);
            const int64_t made = pack_all(&p, by, packs, trial, trial + size);
            if (made >= packs) continue;
            for (int64_t i = 0; i < size; i++) slots[i] = base + trial[i];
            memcpy(sizes, trial + size, (packs = made) * sizeof *sizes);
        }
    }
    free(trial), free(p.entries), free(p.places);
    return packs;
}

/* Whether the open pack leaves the `later` ones no more than it holds itself, of each limit. */
static int has_its_part(const packer *p, int64_t later) {
    int all = later > 0;
    EACH_LIMIT(j) all &= share(p, j, p->classes.capacities[j] - p->room[j]) * later >= p->demand[j];
    return all;
}

/* A class gives its samples in their sequence, so those that topped up a pack are its next ones,
 * and `early` counts them until the sequence has passed them. */
static int64_t cr_pack_loosely(cr_classes classes, const int64_t *counts, int32_t base,
                               const int32_t *sequence, int64_t wanted, int32_t *slots,
                               int32_t *sizes) {
    packer held = {.classes = classes}, *p = &held;
    int32_t *early = calloc(classes.kinds, sizeof *early);
    int64_t packs = -1;
    if (early && allocate(p)) {
        for (stock(p, counts), packs = 0; p->samples; packs++) {
            int is_in_turn = 1;
            open_pack(p), sizes[packs] = 0;
            do {
                while (early[*sequence - base]) early[*sequence++ - base]--;
                int64_t kind = *sequence - base;
                is_in_turn &= !sizes[packs] || fits(p, needs_of(p, kind));
                if (!is_in_turn && (kind = best_match(p, NEAREST)) == NONE) break;
                load(p, take(p, kind)), early[kind]++, sizes[packs]++;
                *slots++ = base + (int32_t)kind;
            } while (p->samples && !has_its_part(p, wanted - packs - 1));
        }
    }
    free(early), free(p->entries), free(p->places);
    return packs;
}
