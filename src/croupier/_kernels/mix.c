/* Which source each draw of a mix goes to, with random access.
 *
 * The sources are the leaves of a tree, and each fork shares its draws out as in strata.h.
 */
#include <string.h>

#include "draws.h"
#include "strata.h"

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

static strata strata_at(uint64_t key, const cr_fork *forks, int64_t node) {
    return strata_of(hash64(key, node), forks[node].light_weight, forks[node].weight);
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
    decide_all(strata_at(key, forks, node), draws, verdicts, count);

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
    const strata s = strata_at(key, forks, node);
    const int64_t light = decide(&s, draws) >> 1;
    cr_mix_count(key, forks, forks[node].light, light, counts);
    cr_mix_count(key, forks, forks[node].heavy, draws - light, counts);
}
