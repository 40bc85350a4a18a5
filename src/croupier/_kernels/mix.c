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

/* A draw that lies across the start of a stratum belongs to it if it begins within this reach. */
static inline uint64_t reach(const strata *s, uint64_t hash) {
    return scale(hash * 0xd1342543de82ef95u, s->width);
}

/* Returns the light child's draws before `draw`, and says whether `draw` is its next.
 *
 * A draw across two strata goes to either in proportion to its overlap, and is then picked with
 * exactly the child's share; the draws inside split what chance is left. Every draw so has the
 * same chance, whatever the stride. Rounded strata would give a rank of five 50% for a 40% source.
 */
static inline int64_t light_before(const strata *s, uint64_t draw, int *is_light) {
    const uint64_t width = s->width, span = s->span;
    uint64_t stratum = scale(s->share, draw), offset = draw * width - stratum * span;
    uint64_t carry = offset >= span;
    stratum += carry;
    offset -= span & -carry;

    /* From here on `offset` counts from one width before the stratum, so it stays positive. */
    carry = offset + reach(s, hash64(s->key, stratum + 1)) >= span;
    stratum += carry;
    offset += width - (span & -carry);

    uint64_t place = scale(s->per_width, offset), head = offset - place * width;
    carry = head >= width;
    place += carry;
    head -= width & -carry;

    /* Place 0 lies across the start by `head`, and place inside + 1 across the end by `tail`. */
    const uint64_t inside = s->whole - (head > s->rest), tail = span - head - inside * width;
    const uint64_t hash = hash64(s->key, stratum), coin = hash * 0xaf251af3b0f025b5u;
    const uint64_t first = (reach(s, hash) + head >= width) & (coin < s->share);
    const uint64_t last = (reach(s, hash64(s->key, stratum + 1)) < tail) & (~coin < s->share);
    const uint64_t within = 1 + scale(hash, inside);
    const uint64_t picked = !first * (within + last * (inside + 1 - within));
    *is_light = place == picked;
    return stratum + (place > picked);
}

void cr_mix_route(uint64_t key, const cr_fork *forks, int64_t node, int64_t *draws,
                  int64_t *slots, int64_t *sources, int64_t count, int64_t *spare) {
    if (node < 0 || !count) {
        for (int64_t i = 0; i < count; i++) sources[i] = ~node;
        return;
    }
    const strata s = strata_of(key, forks, node);
    int64_t *light_draws = spare, *light_slots = spare + count, heavy = 0, light = 0;
    for (int64_t i = 0; i < count; i++) {
        int is_light;
        const int64_t draw = draws[i], slot = slots[i], before = light_before(&s, draw, &is_light);
        /* Writing to both sides spares a branch that no processor could predict. */
        light_draws[light] = before, light_slots[light] = slot;
        draws[heavy] = draw - before, slots[heavy] = slot;
        light += is_light, heavy += !is_light;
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
    int is_light;
    const strata s = strata_of(key, forks, node);
    const int64_t light = light_before(&s, draws, &is_light);
    cr_mix_count(key, forks, forks[node].light, light, counts);
    cr_mix_count(key, forks, forks[node].heavy, draws - light, counts);
}
