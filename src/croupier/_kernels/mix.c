/* Which source each draw of a mix goes to, with random access.
 *
 * The sources are the leaves of a tree. A fork cuts its draws into strata, one for each draw of
 * its lighter child, and hashes where in the stratum that draw falls. So the child's count stays
 * within 1 of its share, and is exact after each whole run of the fork's weight.
 */
#include <string.h>

#include "arithmetic.h"
#include "draws.h"

typedef struct {
    int64_t node;
    uint64_t weight; /* 0 for no tree */
} subtree;

static subtree join(subtree a, subtree b, cr_fork *forks, int64_t *count) {
    const subtree light = a.weight <= b.weight ? a : b, heavy = a.weight <= b.weight ? b : a;
    forks[*count] = (cr_fork){light.node, heavy.node, light.weight, a.weight + b.weight};
    return (subtree){(*count)++, a.weight + b.weight};
}

/* Joins weights of equal bit length, like the carries of a binary counter, and then the rest from
 * the lightest. A fork's error reaches a source scaled by the source's share of the child, and in
 * this tree those shares sum to at most 1 + 1 + 1/2 + 1/4 + ... = 3. In Huffman's they need not. */
int64_t cr_mix_build(const int64_t *weights, int64_t size, cr_fork *forks) {
    subtree waiting[64] = {{0, 0}}, root = {0, 0};
    int64_t count = 0;
    for (int64_t source = 0; source < size; source++) {
        subtree tree = {~source, (uint64_t)weights[source]};
        if (!tree.weight) continue;
        int bits = bit_length(tree.weight);
        for (; waiting[bits].weight; waiting[bits++].weight = 0)
            tree = join(waiting[bits], tree, forks, &count);
        waiting[bits] = tree;
    }
    for (int bits = 0; bits < 64; bits++)
        if (waiting[bits].weight)
            root = root.weight ? join(root, waiting[bits], forks, &count) : waiting[bits];
    return root.node;
}

/* On a line where each draw is `width` long, each stratum is `span` long. */
typedef struct {
    uint64_t key, width, span;
    uint64_t share, per_width; /* width / span and 1 / width, as fractions of 2^64 */
    uint64_t whole, rest;      /* span = whole * width + rest */
} strata;

static strata strata_of(uint64_t key, const cr_fork *forks, int64_t node) {
    const uint64_t width = forks[node].light_weight, span = forks[node].weight;
    return (strata){hash64(key, node),  width,        span,        fraction_of(width, span),
                    UINT64_MAX / width, span / width, span % width};
}

/* One hash serves a stratum's three choices, each from its own leading bits. */
static inline uint64_t rotated(uint64_t hash, int bits) {
    return hash << bits | hash >> (64 - bits);
}

/* Returns twice the light child's draws before `draw`, plus 1 if `draw` is its next.
 *
 * A draw across two strata goes to either in proportion to its overlap, and is then picked with
 * exactly the child's share; the draws inside split what chance is left. Every draw so has the
 * same chance, whatever the stride. Rounded strata would give a rank of five 50% for a 40% source.
 */
static inline uint64_t decide(const strata *s, uint64_t draw) {
    const uint64_t width = s->width, span = s->span;

    /* Both divisions multiply by a reciprocal, and may come out one too low. */
    uint64_t stratum = vector_scale(s->share, draw), offset = draw * width - stratum * span;
    uint64_t carry = offset >= span;
    stratum += carry, offset -= span & -carry;
    uint64_t place = vector_scale(s->per_width, offset), head = offset - place * width;
    carry = head >= width;
    place += carry, head -= width & -carry;

    /* `head` and `tail` of the stratum go to draws across its ends, and `inside` lie between. */
    const uint64_t is_tight = head > s->rest;
    const uint64_t inside = s->whole - is_tight, tail = s->rest - head + (width & -is_tight);
    const uint64_t own = hash64(s->key, stratum), next = hash64(s->key, stratum + 1);
    const uint64_t has_first = vector_scale(rotated(own, 48), width) + head >= width;
    const uint64_t has_last = vector_scale(rotated(next, 48), width) < tail;
    const uint64_t picks_first = has_first & (rotated(own, 32) < s->share);
    const uint64_t picks_last = has_last & (~rotated(own, 32) < s->share);
    const uint64_t picked = picks_last ? inside : vector_scale(own, inside);

    const uint64_t opens_next = (place == inside) & !has_last & (rotated(next, 32) < s->share);
    const uint64_t is_light = ((place == picked) & !picks_first) | opens_next;
    return 2 * (stratum + (picks_first | (place > picked))) + is_light;
}

VECTORISED static void decide_all(strata s, const int64_t *restrict draws,
                                  uint64_t *restrict verdicts, int64_t count) {
    for (int64_t i = 0; i < count; i++) verdicts[i] = decide(&s, draws[i]);
}

void cr_mix_route(uint64_t key, const cr_fork *forks, int64_t node, int64_t *draws,
                  int64_t *slots, int64_t *sources, int64_t count, int64_t *spare) {
    if (node < 0 || !count) {
        for (int64_t i = 0; i < count; i++) sources[i] = ~node;
        return;
    }
    uint64_t *verdicts = (uint64_t *)sources; /* free until a leaf fills it */
    decide_all(strata_of(key, forks, node), draws, verdicts, count);

    /* Writing to both sides spares a branch that no processor could predict. */
    int64_t *light_draws = spare, *light_slots = spare + count, heavy = 0, light = 0;
    for (int64_t i = 0; i < count; i++) {
        const int64_t before = verdicts[i] >> 1, is_light = verdicts[i] & 1;
        const int64_t draw = draws[i], slot = slots[i];
        light_draws[light] = before, light_slots[light] = slot;
        draws[heavy] = draw - before, slots[heavy] = slot;
        light += is_light, heavy += 1 - is_light;
    }
    memcpy(draws + heavy, light_draws, light * sizeof *draws);
    memcpy(slots + heavy, light_slots, light * sizeof *slots);
    cr_mix_route(key, forks, forks[node].heavy, draws, slots, sources, heavy, spare);
    cr_mix_route(key, forks, forks[node].light, draws + heavy, slots + heavy, sources + heavy,
                 light, spare);
}

void cr_mix_count(uint64_t key, const cr_fork *forks, int64_t node, int64_t draws,
                  int64_t *counts) {
    if (node < 0) {
        counts[~node] = draws;
        return;
    }
    const strata s = strata_of(key, forks, node);
    const int64_t light = decide(&s, draws) >> 1;
    cr_mix_count(key, forks, forks[node].light, light, counts);
    cr_mix_count(key, forks, forks[node].heavy, draws - light, counts);
}
